/* Whether the job succeeded. No I/O.
 *
 * A member that does not finish is *excused* if the group excluded it or removed it by plan, since the others
 * have then done without it. last_step.h has the exception. The exit code of a spare does not count. */
#ifndef CLIENT_CLI_RUN_CORE_JOB_OUTCOME_H
#define CLIENT_CLI_RUN_CORE_JOB_OUTCOME_H

#include <stdbool.h>

#include "client/cli/run/core/job.h"

/* This task's outcome, for when its processes are gone and the events have been read. */
struct job_outcome job_outcome_of(const struct run_job *job);

/* Whether a member has exited without finishing, and is not excused so far. */
bool job_has_unexcused_exit(const struct run_job *job);

/* Whether the job has failed unless the daemon has more events to tell, such as an exclusion. */
bool job_outcome_needs_events(const struct run_job *job);

/* Whether the group still counts on a member of this task. */
bool job_is_counted_on(const struct run_job *job);

/* Whether a task that exits so has seen how the job ended. Otherwise it was stopped or cut off. */
bool job_code_is_outcome(long code);

/* Whether a task that exits with this code leaves no job behind that goes on without it. */
bool job_end_is_known(const struct run_job *job, int code);

/* Whether the end of the task on that node fails the job. Its code is CODE_NO_DAEMON if it was lost. */
bool job_is_failed_by_task(const struct run_job *job, const char *node, int code);

/* Whether every process that was a member has finished. */
bool job_all_members_finished(const struct run_job *job);

#endif
