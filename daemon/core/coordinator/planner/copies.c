#include "daemon/core/coordinator/planner/copies.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/core/base.h"
#include "daemon/core/coordinator/planner/buddy_choice.h"
#include "proto/envelope.h"

struct copies copies_of(const Rg__View *view, bool has_synced)
{
    if (!view->settings->buddies)
        return (struct copies){0};
    bool are_restored = view->owes_copies && has_synced;
    struct copies copies = {
        .epoch = are_restored ? view->epoch : view->previous_epoch,
        .are_owed = view->owes_copies && !has_synced,
        .pairs = allocate(buddies_pairs_max(view), sizeof(struct holder_pair)),
    };
    copies.count = buddies_list_holders(view, are_restored, copies.pairs);
    return copies;
}

void copies_free(struct copies *copies)
{
    free(copies->pairs);
}

/* ---- Losses ---- */

struct lost_copies copies_find_lost(const struct copies *copies, const bool *is_going)
{
    struct lost_copies lost = {0};
    for (size_t rank = 0; rank < copies->count; rank++) {
        struct holder_pair pair = copies->pairs[rank];
        if (!holder_is_going(pair.own, is_going) || !holder_is_going(pair.buddy, is_going))
            continue;
        if (lost.count == 0) {
            lost.first_rank = rank;
            lost.first = pair;
        }
        lost.count++;
    }
    return lost;
}

void copies_describe_lost(struct lost_copies lost, char *out, size_t size)
{
    struct holder_pair pair = lost.first;
    int used = snprintf(out, size, "the state of rank %zu is lost: member %" PRIu32 " on %s had it, and ",
                        lost.first_rank, pair.own.id, pair.own.node);
    if (pair.buddy.id == pair.own.id)
        used += snprintf(out + used, size - used, "no other member had a copy by then");
    else
        used += snprintf(out + used, size - used, "its copy is gone with member %" PRIu32 " on %s",
                         pair.buddy.id, pair.buddy.node);
    if (lost.count > 1)
        snprintf(out + used, size - used, "; so is that of %zu more rank%s", lost.count - 1,
                 lost.count > 2 ? "s" : "");
}

/* ---- The next view ---- */

/* A member whose entry changes is listed in the view's difference. */
static void set_buddy(const Rg__View *next, Rg__Member *member, uint32_t *field, uint32_t place)
{
    if (*field != place)
        member->paired_epoch = next->epoch;
    *field = place;
}

/* Also sets existing, by rank in the next view. Pairs go by place there, so that a replacement steps into
 * those of the member that it replaces. */
static Rg__FormerMember *record_holders(const struct copies *copies, Rg__View *next, int *existing)
{
    Rg__FormerMember *formers = allocate(copies->count, sizeof *formers);
    next->former_members = allocate(copies->count, sizeof(Rg__FormerMember *));
    next->n_former_members = 0;
    for (size_t rank = 0; rank < next->n_members; rank++)
        existing[rank] = -1;

    for (size_t i = 0; i < copies->count; i++) {
        struct holder_pair pair = copies->pairs[i];
        int rank = view_rank_of_place(next, pair.own.place);
        if (rank >= 0)
            existing[rank] = view_rank_of_place(next, pair.buddy.place);
        if (rank >= 0 && next->members[rank]->id == pair.own.id) {
            set_buddy(next, next->members[rank], &next->members[rank]->previous_buddy, pair.buddy.place);
            continue;
        }
        Rg__FormerMember *former = &formers[next->n_former_members];
        *former = *MESSAGE(FormerMember, former_member, .place = pair.own.place, .id = pair.own.id,
                           .node = pair.own.node, .buddy = pair.buddy.place);
        next->former_members[next->n_former_members++] = former;
    }
    return formers;
}

Rg__FormerMember *copies_hand_on(const struct copies *copies, Rg__View *next)
{
    next->former_members = NULL;
    if (!next->settings->buddies)
        return NULL;
    int *existing = allocate(next->n_members, sizeof *existing);
    Rg__FormerMember *formers = record_holders(copies, next, existing);
    next->previous_epoch = copies->epoch;

    /* A sync stays owed even if the members are once more those of previous_epoch. Otherwise a program could
     * not tell whether the sync that it last took part in had committed. */
    next->owes_copies = copies->are_owed || next->n_departed > 0 || next->n_members != copies->count;
    if (next->owes_copies) {
        int *buddies = allocate(next->n_members, sizeof *buddies);
        buddies_choose(next, existing, buddies);
        for (size_t rank = 0; rank < next->n_members; rank++)
            set_buddy(next, next->members[rank], &next->members[rank]->buddy,
                      next->members[buddies[rank]]->place);
        free(buddies);
    }
    free(existing);
    return formers;
}
