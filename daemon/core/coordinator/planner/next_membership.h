/* Who is in the next view: the survivors in whole units, less those that are removed by plan, and spares.
 *
 * A unit is a run of settings->unit places that works only as a whole, such as one replica of a sharded
 * model. A place's remainder by the unit is its position in the unit, and the members at one position hold
 * the same part of the state. Most groups have units of 1. */
#ifndef DAEMON_CORE_COORDINATOR_PLANNER_NEXT_MEMBERSHIP_H
#define DAEMON_CORE_COORDINATOR_PLANNER_NEXT_MEMBERSHIP_H

#include "daemon/core/coordinator/planner/copies.h"
#include "daemon/core/coordinator/planner/vacancies.h"

enum member_fate {
    FATE_STAYS,
    FATE_FAILED,
    FATE_REMOVED,   /* by plan */
    FATE_DISBANDED, /* since its unit is no longer whole */
};

/* What the caller has concluded about one member of the current view. */
struct member_health {
    bool has_failed;
    bool holds_state;
};

/* The planned removals that are granted, in a membership that can go on without those members. */
enum removal_scope { REMOVING_NOBODY, REMOVING_THE_REQUESTED, REMOVING_THE_DRAINED_TOO };

/* Those that are granted even though the group may then have to wait for replacements. */
enum vacating_scope { VACATING_NOBODY, VACATING_THE_EVICTED, VACATING_THE_DRAINED_TOO };

struct spare_placement {
    const struct spare_candidate *candidate;
    uint32_t place;
};

struct next_membership {
    /* What it was worked out from. */
    const Rg__View *view;
    const struct view_reports *reports;
    const struct member_health *health; /* by rank */
    const struct copies *copies;
    enum removal_scope removing;
    enum vacating_scope vacating;
    bool stages_by_unit; /* a removal counts as that of its whole unit, where it may have to be postponed */

    enum member_fate *fates; /* by rank in the current view */
    bool *is_postponed;      /* likewise: its removal is granted, but it stays, since it has a last copy */
    struct spare_placement *placements; /* by place */
    size_t placement_count;
    size_t size;          /* the members that stay, and the spares that come */
    size_t whole_size;    /* those of them that are in units which lack nobody */
    size_t removed_count; /* of the members with FATE_REMOVED */
    size_t postponed_count;
    int32_t lost_unit_position; /* the first whose replicated state nobody holds; or -1 */
    struct lost_copies lost_copies;
    bool is_dead_end; /* it postpones removals that no later stage could carry out */
    bool is_viable;   /* it has only whole units, min_size members, and all of the state */
};

/* Grants as many of the pending changes as leave the membership viable. If none is viable, the result only
 * leaves out the failed. Where replacements can come, evictions and drains are granted as long as the state
 * survives them. With buddies, removals that are granted may have to go in stages. Without welcomes_spares,
 * it takes spares only if it is not viable without them. */
struct next_membership next_membership_choose(const Rg__View *view, const struct view_reports *reports,
                                              const struct member_health *health, const struct copies *copies,
                                              bool welcomes_spares);

/* For a job that may be ending: leaves out only the failed. */
struct next_membership next_membership_keep(const Rg__View *view, const struct view_reports *reports,
                                            const struct member_health *health, const struct copies *copies,
                                            bool admits_spares);

void next_membership_free(struct next_membership *membership);

static inline bool next_membership_loses_state(const struct next_membership *membership)
{
    return membership->lost_unit_position >= 0 || membership->lost_copies.count > 0;
}

/* The open vacancies, with those of the members that do not stay. The caller frees the list. */
struct vacancies next_membership_vacancies(const struct next_membership *membership);

/* For each position in a unit, the layout that a newcomer must have there. The caller frees the array. */
uint64_t *layouts_by_unit_position(const Rg__View *view, const struct view_reports *reports);

#endif
