#include "proto/buddies.h"

#include <assert.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "proto/bounds.h"
#include "proto/view.h"

/* Whether the member was in the view of previous_epoch. */
static bool is_previous(const Rg__View *view, const Rg__Member *member)
{
    return member->since_epoch <= view->previous_epoch;
}

static int compare_place_with_former(const void *place, const void *former)
{
    uint32_t a = *(const uint32_t *)place;
    uint32_t b = (*(Rg__FormerMember *const *)former)->place;
    if (a < b)
        return -1;
    return a > b ? 1 : 0;
}

/* Who had this place in the view of previous_epoch: a member's rank, or n_members plus the index of a former
 * member. Otherwise -1. */
static int find_previous(const Rg__View *view, uint32_t place)
{
    int rank = view_rank_of_place(view, place);
    if (rank >= 0 && is_previous(view, view->members[rank]))
        return rank;
    if (view->n_former_members == 0)
        return -1;
    Rg__FormerMember **found = bsearch(&place, view->former_members, view->n_former_members,
                                       sizeof(Rg__FormerMember *), compare_place_with_former);
    return found ? (int)(view->n_members + (size_t)(found - view->former_members)) : -1;
}

/* ---- The holders ---- */

int buddy_of(const Rg__View *view, size_t rank)
{
    int buddy = view_rank_of_place(view, view->members[rank]->buddy);
    assert(buddy >= 0);
    return buddy;
}

/* index is as find_previous gives it. */
static struct state_holder holder_at(const Rg__View *view, int index)
{
    assert(index >= 0);
    if ((size_t)index < view->n_members) {
        const Rg__Member *member = view->members[index];
        return (struct state_holder){
            .rank = index, .id = member->id, .place = member->place, .node = member->node};
    }
    const Rg__FormerMember *former = view->former_members[(size_t)index - view->n_members];
    return (struct state_holder){.rank = -1, .id = former->id, .place = former->place, .node = former->node};
}

static struct holder_pair previous_pair(const Rg__View *view, size_t index, uint32_t buddy_place)
{
    return (struct holder_pair){.own = holder_at(view, (int)index),
                                .buddy = holder_at(view, find_previous(view, buddy_place))};
}

/* Places ascend with rank in every view, so merging the two lists by place gives the previous ranks. */
static size_t list_previous_holders(const Rg__View *view, struct holder_pair *pairs)
{
    size_t count = 0;
    size_t rank = 0;
    size_t former = 0;
    while (rank < view->n_members || former < view->n_former_members) {
        bool former_is_next =
            former < view->n_former_members &&
            (rank == view->n_members || view->former_members[former]->place <= view->members[rank]->place);
        if (former_is_next) {
            pairs[count++] =
                previous_pair(view, view->n_members + former, view->former_members[former]->buddy);
            former++;
            continue;
        }
        if (is_previous(view, view->members[rank]))
            pairs[count++] = previous_pair(view, rank, view->members[rank]->previous_buddy);
        rank++;
    }
    return count;
}

size_t buddies_list_holders(const Rg__View *view, bool has_synced, struct holder_pair *pairs)
{
    assert(view->settings->buddies && !view->is_difference);
    if (!has_synced)
        return list_previous_holders(view, pairs);
    for (size_t rank = 0; rank < view->n_members; rank++)
        pairs[rank] = (struct holder_pair){.own = holder_at(view, (int)rank),
                                           .buddy = holder_at(view, buddy_of(view, rank))};
    return view->n_members;
}

/* ---- Soundness ---- */

/* Checks that some choices make a permutation. It needs no memory from the heap, since every voter must come
 * to the same verdict on an entry. */
struct permutation_check {
    uint8_t is_chosen[2 * MEMBERS_MAX / CHAR_BIT];
    size_t count; /* of those that choose */
};

/* Returns false if the choice is nobody, has been made before, or is the chooser while there are others. */
static bool choose(struct permutation_check *check, size_t chooser, int chosen)
{
    if (chosen < 0 || ((size_t)chosen == chooser && check->count > 1))
        return false;
    uint8_t *byte = &check->is_chosen[chosen / CHAR_BIT];
    uint8_t bit = (uint8_t)(1U << chosen % CHAR_BIT);
    if (*byte & bit)
        return false;
    *byte |= bit;
    return true;
}

static bool lists_are_sound(const Rg__View *view)
{
    if (view->n_former_members > MEMBERS_MAX)
        return false;
    for (size_t rank = 1; rank < view->n_members; rank++)
        if (view->members[rank - 1]->place >= view->members[rank]->place)
            return false;
    for (size_t i = 0; i < view->n_former_members; i++) {
        const Rg__FormerMember *former = view->former_members[i];
        if (strlen(former->node) > NAME_BYTES_MAX ||
            (i > 0 && view->former_members[i - 1]->place >= former->place))
            return false;
    }
    return true;
}

static bool buddies_are_a_permutation(const Rg__View *view)
{
    struct permutation_check check = {.count = view->n_members};
    for (size_t rank = 0; rank < view->n_members; rank++)
        if (!choose(&check, rank, view_rank_of_place(view, view->members[rank]->buddy)))
            return false;
    return true;
}

/* A former member in the place of a previous one that is still there fails this too, since nobody can choose
 * it. */
static bool previous_buddies_are_a_permutation(const Rg__View *view)
{
    struct permutation_check check = {.count = view->n_former_members};
    for (size_t rank = 0; rank < view->n_members; rank++)
        if (is_previous(view, view->members[rank]))
            check.count++;
    if (check.count == 0 || check.count > settings_max_size(view->settings))
        return false;

    for (size_t rank = 0; rank < view->n_members; rank++) {
        const Rg__Member *member = view->members[rank];
        if (is_previous(view, member) && !choose(&check, rank, find_previous(view, member->previous_buddy)))
            return false;
    }
    for (size_t i = 0; i < view->n_former_members; i++)
        if (!choose(&check, view->n_members + i, find_previous(view, view->former_members[i]->buddy)))
            return false;
    return true;
}

static bool differs_from_previous(const Rg__View *view)
{
    for (size_t rank = 0; rank < view->n_members; rank++) {
        const Rg__Member *member = view->members[rank];
        if (!is_previous(view, member) || member->buddy != member->previous_buddy)
            return true;
    }
    return view->n_former_members > 0;
}

static bool has_lost_a_pair(const Rg__View *view)
{
    for (size_t i = 0; i < view->n_former_members; i++)
        if ((size_t)find_previous(view, view->former_members[i]->buddy) >= view->n_members)
            return true;
    return false;
}

bool buddies_are_sound(const Rg__View *view)
{
    if (!view->settings->buddies)
        return !view->owes_copies && view->n_former_members == 0;
    if (view->previous_epoch < 1 || view->previous_epoch > view->epoch || !lists_are_sound(view) ||
        !buddies_are_a_permutation(view) || !previous_buddies_are_a_permutation(view))
        return false;
    if (differs_from_previous(view) && !view->owes_copies)
        return false;
    /* State goes with the members that leave at a job's end, and such a view is never built. */
    return !has_lost_a_pair(view) || view->deferred || view_is_last(view);
}
