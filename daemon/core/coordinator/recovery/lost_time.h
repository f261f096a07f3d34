/* Measures the time in which a group gets no further: from its last commit before a fault or a change, to the
 * commit of a step beyond all that it had. Nothing is decided by it.
 *
 * One measurement may span several views, since a second failure or a newcomer only prolongs it. Each view
 * stores the sums so far, from which a new coordinator goes on. A failed group ends its measurement, and if
 * the job is started again, the next group begins one at that moment. */
#ifndef DAEMON_CORE_COORDINATOR_RECOVERY_LOST_TIME_H
#define DAEMON_CORE_COORDINATOR_RECOVERY_LOST_TIME_H

#include "daemon/core/coordinator/model/group_state.h"

/* For the record of a view that has just been stored. previous is NULL for a group's first. */
void lost_time_carry_over(const struct coordinator *coordinator, const struct group_state *previous,
                          struct group_state *group);

/* For the record of a view that an earlier coordinator stored. */
void lost_time_inherit(const struct coordinator *coordinator, struct group_state *group,
                       const struct stored_group *stored);

/* A node's answer to the fence says how long ago one of its members last committed; 0 if it does not know. */
void lost_time_note_commit_age(struct group_state *group, uint64_t age_us, uint64_t now_us);

void lost_time_note_fence(struct group_state *group, uint64_t now_us);

/* Sets the lost_time of the next view, which is about to be proposed. */
void lost_time_write_into(struct group_state *group, Rg__View *next, uint64_t now_us);

/* The members go on after a leave, so the deferred view is built after all. */
void lost_time_note_late_build(struct group_state *group, uint64_t now_us);

void lost_time_note_built(struct group_state *group, uint64_t now_us);

/* Call it once votes.released has moved on from before. Proposes the event if that ends the measurement. */
void lost_time_note_release(struct coordinator *coordinator, struct group_state *group,
                            struct round_count before);

#endif
