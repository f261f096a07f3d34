/* Whether the whole job is started again, and on which tasks. No I/O.
 *
 * Each task tells the others once its processes are gone. A task that has heard that of all the rest, or has
 * given up on them, proposes a verdict. The first verdict in the daemons' log binds every task. So they all
 * decide alike, and only where there is a quorum. */
#ifndef CLIENT_CLI_RUN_CORE_RESTART_H
#define CLIENT_CLI_RUN_CORE_RESTART_H

#include <stdbool.h>
#include <stdint.h>

#include "client/cli/run/core/job.h"
#include "client/cli/run/core/notes.h"

#define LOST_TOUCH_TEXT "lost touch with the job, which may start again elsewhere"
#define LOST_SEAT_TEXT "another run of this command has taken this task's place in the job"

/* Whether a failure of this start could lead to another. All tasks that have read the same events agree on
 * it. */
bool restart_is_enabled(const struct run_job *job);

/* Whether the other tasks could start the job again if this one were lost. */
bool restart_can_do_without_task(const struct run_job *job);

/* Whether the group has ended with no member on that private daemon's node. Such a task has come back too
 * late for any of the job's work, so the others wait for it only for restart_late_wait_ms. */
bool restart_task_is_late(const struct run_job *job, const char *node);
int64_t restart_late_wait_ms(const struct run_job *job);

/* This task is done with the start. are_gone: none of its processes has outlived SIGKILL. */
void restart_note_ending(struct run_job *job, const struct job_outcome *outcome, bool are_gone,
                         int64_t now_ms);

/* The daemon is away, so no time counts against the other tasks. */
void restart_note_outage(struct run_job *job, int64_t now_ms);

/* The verdict to propose, if one is due. Sets *again_ms to when to ask again at the latest. is_away says by
 * seat whose node is known to be lost. */
struct note_draft restart_propose(struct run_job *job, const bool *is_away, int64_t now_ms,
                                  int64_t *again_ms);

/* The outcome of a job whose start has ended with this one, and is followed by no other on this task. */
struct job_outcome restart_final_outcome(const struct run_job *job, struct job_outcome own);

/* Before the job's founders are started again. */
int64_t restart_pause_ms(const struct run_job *job);

#endif
