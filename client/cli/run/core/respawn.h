/* Which of a job's processes are started again, and when. No I/O.
 *
 * A lost process is first killed if it still runs, since its replacement needs its GPU. The replacement
 * starts as a newcomer in the same slot: at once, or after a pause if the last replacement did not last. */
#ifndef CLIENT_CLI_RUN_CORE_RESPAWN_H
#define CLIENT_CLI_RUN_CORE_RESPAWN_H

#include <stdbool.h>
#include <stdint.h>

#include "client.pb-c.h"
#include "client/cli/output/fixed_text.h"
#include "client/cli/run/core/job.h"
#include "client/cli/run/core/job_process.h"

enum respawn_action_kind { RESPAWN_ACTION_NONE, RESPAWN_ACTION_KILL, RESPAWN_ACTION_START };

/* What the caller is to do about one process. */
struct respawn_action {
    enum respawn_action_kind kind;
    int64_t again_ms;         /* when to review it again at the latest */
    struct fixed_text notice; /* to tell the user, or empty */
};

/* Call it for each process after every change. RESPAWN_ACTION_START repeats until respawn_add_replacement. */
struct respawn_action respawn_review(const struct run_job *job, struct job_process *process, int64_t now_ms);

/* Returns the index of the newcomer that takes the slot of the process, as job_add_newcomer does. */
uint32_t respawn_add_replacement(struct run_job *job, uint32_t index);

/* The process is a member again, so it is neither to be killed nor, while it runs, to be replaced. */
void respawn_note_admission(struct job_process *process);

/* The process is out of the group. If the job got further with it, its slot has all its restarts again. */
void respawn_note_departure(const struct run_job *job, struct job_process *process);

/* Whether the process is lost, and another is yet to be started in its place. */
bool respawn_is_owed(const struct run_job *job, const struct job_process *process);

/* Whether a restart depends on what kind of group this is. If so, the caller passes on the group's status. */
bool respawn_needs_size_check(const struct run_job *job);
void respawn_note_size(struct run_job *job, const Rg__GroupStatus *group);

/* Before a start that follows so many in vain. */
int64_t respawn_pause_ms(uint32_t restarts);

/* Whether lost processes are started again: with --respawn or in a group that cannot shrink. That is wanted
 * only until the group is over or the job is stopping. */
bool respawn_is_enabled(const struct run_job *job);
bool respawn_is_wanted(const struct run_job *job);

#endif
