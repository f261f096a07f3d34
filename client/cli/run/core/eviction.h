/* What a task in a pod makes of SIGTERM. No I/O.
 *
 * Kubernetes sends the same signal when it takes one pod away and when it ends the whole job. So the task
 * first tells the others, and listens for a moment. If most of them say the same, the signal stops the job as
 * anywhere else, and the members can save. Otherwise the task drains its node, so that its members leave
 * between two steps. It then exits without a word, and the others wait for it as for any lost node. Members
 * that are past their last step are left to finish. */
#ifndef CLIENT_CLI_RUN_CORE_EVICTION_H
#define CLIENT_CLI_RUN_CORE_EVICTION_H

#include <stdbool.h>
#include <stdint.h>

#include "client.pb-c.h"
#include "client/cli/run/core/job.h"
#include "client/cli/run/core/job_stopping.h"

/* Takes every signal, and hands those that are no eviction to job_note_signal. */
struct job_action eviction_note_signal(struct run_job *job, int number, int64_t now_ms);

/* While this holds, call eviction_review every so often, and then do what the functions below ask for. */
bool eviction_is_pending(const struct run_job *job);
struct job_action eviction_review(struct run_job *job, int64_t now_ms);

bool eviction_needs_note(const struct run_job *job);

/* If so, the caller gets the list of nodes, and stores the drain unless the action is to stop. */
bool eviction_needs_drain(const struct run_job *job, int64_t now_ms);
struct job_action eviction_note_nodes(struct run_job *job, const Rg__Nodes *nodes, int64_t now_ms);
void eviction_note_drain(struct run_job *job);

/* If so, the caller asks what keeps the drained node from being taken down. */
bool eviction_needs_blockers(const struct run_job *job);
struct job_action eviction_note_blockers(struct run_job *job, const Rg__Blockers *blockers, int64_t now_ms);

/* A job that an eviction has ended counts as stopped and not as failed, so that Kubernetes replaces its pods.
 */
struct job_outcome eviction_excuse_failure(const struct run_job *job, struct job_outcome own);

#endif
