/* Whether a drain or a failed GPU keeps this task out of the job's next start. No I/O. */
#ifndef CLIENT_CLI_RUN_CORE_RESTRICTIONS_H
#define CLIENT_CLI_RUN_CORE_RESTRICTIONS_H

#include <stdbool.h>

#include "client.pb-c.h"
#include "client/cli/run/core/job.h"

/* The coordinator has refused a founder, which may be one of another task. */
void restrictions_note_refusal(struct run_job *job, const Rg__TaskNote *note);

/* For a task whose processes are gone. If so, the caller passes on the status of its node. */
bool restrictions_need_check(const struct run_job *job);

/* Whether the note of a refusal may be on its way. The founder is told first, and can exit before the log has
 * stored that. */
bool restrictions_await_refusal(const struct run_job *job, const Rg__NodeStatus *node);
void restrictions_note_node(struct run_job *job, const Rg__NodeStatus *node);

#endif
