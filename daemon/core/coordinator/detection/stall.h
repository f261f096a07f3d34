/* Who waits for whom, from the members' positions at one moment. hangs.c decides when to ask.
 *
 * A member is awaited if it waits for nothing itself, and has not come as far as one that does. A member that
 * waits is never blamed, even if it is behind: a broken link looks the same. Nobody is awaited by a newcomer,
 * which cannot know whether the job has work. */
#ifndef DAEMON_CORE_COORDINATOR_DETECTION_STALL_H
#define DAEMON_CORE_COORDINATOR_DETECTION_STALL_H

#include "daemon/core/coordinator/planner/view_reports.h"

struct stall {
    /* Given by the caller. */
    const Rg__View *view;
    const struct view_reports *reports; /* the members that are accused already are left out */
    Rg__Position *const *positions;     /* by rank; NULL where none is known */
    uint64_t unexcused_ms; /* the time since the last excuse: no member counts as still for longer */

    /* Found by stall_survey. */
    const Rg__Position *front; /* of the furthest member that waits; NULL if none does */
    uint32_t waiting_count;
    uint64_t waited_ms; /* the longest wait */
    uint64_t quiet_ms;  /* since any member moved */
    bool is_excused; /* a member is in a long phase, or nothing is known of it; the caller may set it too */
};

void stall_survey(struct stall *stall);

/* Whether members wait in a collective, and for nobody that has yet to enter it. */
bool stall_is_in_the_network(const struct stall *stall);

/* Some member must be waiting. ids, unless it is NULL, takes those of the awaited members, and has room for
 * every member's. Returns their count. */
size_t stall_describe(const struct stall *stall, uint32_t *ids, char summary[TEXT_BYTES_MAX]);

/* Once the stall has lasted long enough, accuses the awaited members as hung, or else reports trouble, which
 * leads to a rebuild. Returns whether it did either. */
bool stall_judge(const struct stall *stall, struct view_reports *reports);

/* Whether the others wait for the member of this rank, which has not moved for stall_timeout. */
bool stall_finds_hung(const struct stall *stall, size_t rank);

#endif
