#include "daemon/core/coordinator/planner/staging.h"

#include <stdlib.h>

#include "daemon/core/base.h"

/* The ranks from first to before end, which go or stay together. */
struct rank_run {
    size_t first, end;
};

struct removal_stage {
    struct next_membership *membership;
    bool *is_going; /* by rank */
    /* By rank: the two pairs that the member is a holder in, or NULL if it holds nothing yet. */
    const struct holder_pair **own_pair, **kept_pair;
};

static struct rank_run run_from(const struct next_membership *membership, size_t first)
{
    const Rg__View *view = membership->view;
    uint32_t unit = membership->stages_by_unit ? settings_unit(view->settings) : 1;
    size_t end = first + 1;
    while (end < view->n_members && view->members[end]->place / unit == view->members[first]->place / unit)
        end++;
    return (struct rank_run){first, end};
}

static bool run_has(const struct next_membership *membership, struct rank_run run, enum member_fate fate)
{
    for (size_t rank = run.first; rank < run.end; rank++)
        if (membership->fates[rank] == fate)
            return true;
    return false;
}

static void set_going(struct removal_stage *stage, struct rank_run run, bool is_going)
{
    for (size_t rank = run.first; rank < run.end; rank++)
        stage->is_going[rank] = is_going;
}

static bool is_lost(const struct removal_stage *stage, const struct holder_pair *pair)
{
    return pair && holder_is_going(pair->own, stage->is_going) &&
           holder_is_going(pair->buddy, stage->is_going);
}

static void remove_or_postpone(struct removal_stage *stage, struct rank_run run)
{
    struct next_membership *membership = stage->membership;
    set_going(stage, run, true);
    bool takes_a_last_copy = false;
    for (size_t rank = run.first; rank < run.end; rank++)
        if (is_lost(stage, stage->own_pair[rank]) || is_lost(stage, stage->kept_pair[rank]))
            takes_a_last_copy = true;
    if (!takes_a_last_copy)
        return;

    set_going(stage, run, false);
    for (size_t rank = run.first; rank < run.end; rank++) {
        if (membership->fates[rank] == FATE_REMOVED) {
            membership->fates[rank] = FATE_STAYS;
            membership->is_postponed[rank] = true;
            membership->removed_count--;
            membership->postponed_count++;
        }
    }
}

void staging_postpone_removals(struct next_membership *membership)
{
    const struct copies *copies = membership->copies;
    if (copies->count == 0 || membership->removed_count == 0)
        return;
    size_t size = membership->view->n_members;
    struct removal_stage stage = {
        .membership = membership,
        .is_going = allocate(size, sizeof(bool)),
        .own_pair = allocate(size, sizeof(struct holder_pair *)),
        .kept_pair = allocate(size, sizeof(struct holder_pair *)),
    };
    for (size_t i = 0; i < copies->count; i++) {
        const struct holder_pair *pair = &copies->pairs[i];
        if (pair->own.rank >= 0)
            stage.own_pair[pair->own.rank] = pair;
        if (pair->buddy.rank >= 0)
            stage.kept_pair[pair->buddy.rank] = pair;
    }

    for (struct rank_run run = {0}; run.end < size;) {
        run = run_from(membership, run.end);
        set_going(&stage, run, run_has(membership, run, FATE_FAILED));
    }
    for (struct rank_run run = {0}; run.end < size;) {
        run = run_from(membership, run.end);
        if (!stage.is_going[run.first] && run_has(membership, run, FATE_REMOVED))
            remove_or_postpone(&stage, run);
    }
    free(stage.is_going);
    free(stage.own_pair);
    free(stage.kept_pair);
}
