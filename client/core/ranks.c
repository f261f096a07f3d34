/* Arithmetic on the ranks of a view: subgroups, the pairs of a sync, and the lists of a shrink. */
#include "client/core/ranks.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static bool is_removed(const Rg__View *view, const Rg__Split *split, size_t rank)
{
    return ids_contain(split->removed, split->n_removed, view->members[rank]->id);
}

int ranks_of_subgroup(const Rg__View *view, const Rg__Split *split, int rank, int *ranks)
{
    if (is_removed(view, split, (size_t)rank))
        return 0;
    /* The view is cut into blocks, each of which holds stride subgroups that interleave. */
    size_t stride = split->stride;
    size_t size = split->size != 0 ? split->size : view->n_members;
    size_t block_size = stride * size;
    size_t block_start = (size_t)rank / block_size * block_size;
    size_t end = block_start + block_size;
    if (end > view->n_members)
        end = view->n_members;

    int count = 0;
    for (size_t other = block_start + (size_t)rank % stride; other < end; other += stride)
        if (!is_removed(view, split, other))
            ranks[count++] = (int)other;
    return count;
}

static bool is_holder(const Rg__View *view, size_t rank)
{
    return view_is_held_by(view, view->members[rank]);
}

/* Among the ranks at one offset, number the holders from 0, and the receivers too. Receiver i then gets the
 * state from holder i % holder_count. */
int ranks_of_sync(const Rg__View *view, size_t unit, int rank, int *receivers, int *receiver_count)
{
    size_t offset = (size_t)rank % unit;
    bool holds = is_holder(view, (size_t)rank);
    size_t holder_count = 0;
    size_t own_number = 0;
    for (size_t other = offset; other < view->n_members; other += unit) {
        if (is_holder(view, other))
            holder_count++;
        if (other < (size_t)rank && is_holder(view, other) == holds)
            own_number++;
    }
    *receiver_count = 0;
    if (holder_count == 0)
        return -1;

    size_t other_number = 0;
    for (size_t other = offset; other < view->n_members; other += unit) {
        if (is_holder(view, other) == holds)
            continue;
        bool is_partner = other_number % holder_count == own_number % holder_count;
        other_number++;
        if (is_partner && !holds)
            return (int)other;
        if (is_partner)
            receivers[(*receiver_count)++] = (int)other;
    }
    assert(holds); /* a receiver has found its holder */
    return rank;
}

bool ranks_hold_every_offset(const Rg__View *view, size_t unit)
{
    for (size_t offset = 0; offset < unit; offset++) {
        size_t rank = offset;
        while (rank < view->n_members && !is_holder(view, rank))
            rank += unit;
        if (rank >= view->n_members)
            return false;
    }
    return true;
}

int ranks_removed(const regroup_view *parent, const regroup_view *next, int *removed)
{
    int kept = 0;
    int count = 0;
    for (int rank = 0; rank < parent->size; rank++) {
        if (kept < next->size && next->members[kept].id == parent->members[rank].id)
            kept++;
        else
            removed[count++] = rank;
    }
    return kept == next->size ? count : -1;
}

__attribute__((format(printf, 2, 3))) static bool refuse(char *why, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(why, TEXT_BYTES_MAX, format, arguments);
    va_end(arguments);
    return false;
}

/* Checks the list by itself, and marks its ranks in is_listed. */
static bool check_entries(const regroup_view *view, const int *ranks, int count, const char *kind,
                          uint32_t *is_listed, char *why)
{
    if (count <= 0)
        return refuse(why, "count is %d, and the list of ranks to remove must not be empty", count);
    if (!ranks)
        return refuse(why, "the list of ranks is NULL");
    if (view->size == 1)
        return refuse(why, "a %s of 1 member cannot be shrunk", kind);
    memset(is_listed, 0, (size_t)view->size * sizeof *is_listed);
    for (int i = 0; i < count; i++) {
        if (ranks[i] < 0 || ranks[i] >= view->size)
            return refuse(why, "rank %d is out of range: the %s has the ranks 0 to %d", ranks[i], kind,
                          view->size - 1);
        if (is_listed[ranks[i]])
            return refuse(why, "rank %d is listed twice", ranks[i]);
        is_listed[ranks[i]] = true;
    }
    if (count == view->size)
        return refuse(why, "all %d ranks are listed, and one must stay", count);
    return true;
}

bool ranks_check_shrink(const regroup_view *view, const int *ranks, int count, struct shrink_rules rules,
                        uint32_t *ids, char why[TEXT_BYTES_MAX])
{
    uint32_t *is_listed = ids; /* the result's room serves for the marks until the end */
    if (!check_entries(view, ranks, count, rules.kind, is_listed, why))
        return false;
    if (is_listed[view->rank])
        return refuse(why, "rank %d is the caller's own: only a survivor may ask for a shrink", view->rank);
    int survivors = view->size;
    for (int rank = 0; rank < view->size; rank++) {
        if (!is_listed[rank])
            continue;
        if (rank / rules.unit == view->rank / rules.unit)
            return refuse(why, "rank %d is in the caller's own unit, which would go with it", rank);
        /* The whole unit goes, so skip to its last rank. */
        survivors -= rules.unit;
        rank += rules.unit - 1 - rank % rules.unit;
    }
    if (survivors < rules.min_size)
        return refuse(why, "%d of %d members would be left, below min_size %d", survivors, view->size,
                      rules.min_size);
    for (int i = 0; i < count; i++)
        ids[i] = (uint32_t)view->members[ranks[i]].id;
    ids_sort(ids, (size_t)count);
    return true;
}
