/* Gets the facts that core/respawn.h and core/gpu_placement.h need, and carries out what they decide. */
#include "client/cli/run/supervisor/newcomers.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "client/cli/clock.h"
#include "client/cli/exit_code.h"
#include "client/cli/output/fixed_text.h"
#include "client/cli/run/config/run_config.h"
#include "client/cli/run/core/gpu_placement.h"
#include "client/cli/run/core/job_process.h"
#include "client/cli/run/core/respawn.h"
#include "client/cli/run/output/report.h"
#include "client/cli/run/process/gpu_count.h"
#include "client/cli/run/process/members.h"
#include "client/cli/run/process/procfs.h"
#include "client/cli/run/supervisor/group_watch.h"
#include "proto/text.h"

/* NCCL takes processes that differ in this for those of different hosts, which may share a GPU. */
#define HOST_VARIABLE "NCCL_HOSTID"

void newcomers_count_gpus(struct run_supervisor *self)
{
    const struct run_config *config = self->job.config;
    bool has_spares = run_config_slots(config) > run_config_founders(config);
    bool may_shrink = config->min_size > 0 && config->min_size < config->size;
    bool may_replace = config->restarts_max > 0 && (config->respawn || !may_shrink);
    if (!has_spares && !may_replace)
        return;
    self->gpu_counter = gpu_count_start(self->guard_fd);
    if (self->gpu_counter == 0)
        return;
    gpus_begin_count(&self->job);
    self->gpu_count_deadline_ms = clock_now_ms() + GPU_COUNT_WAIT_MS;
}

void newcomers_stop_counting(struct run_supervisor *self)
{
    if (self->gpu_counter)
        kill(self->gpu_counter, SIGKILL);
    if (self->job.gpu_state == GPUS_COUNTING)
        gpus_note_count(&self->job, 0);
}

/* Returns when to call it again. */
static int64_t check_gpu_count_deadline(struct run_supervisor *self)
{
    if (self->job.gpu_state != GPUS_COUNTING)
        return NEVER;
    if (clock_now_ms() < self->gpu_count_deadline_ms)
        return self->gpu_count_deadline_ms;
    newcomers_stop_counting(self);
    report_notice(&self->report, "the CUDA driver did not count the GPUs within %s, so a spare may get none",
                  duration_format(GPU_COUNT_WAIT_MS).text);
    return NEVER;
}

/* Whether a wrapper gives each process a host of its own. Two members are compared, or one alone with this
 * process. /proc shows only the environment that a program started with, so a value that it sets itself is
 * not seen. */
static bool members_pose_as_hosts(const struct run_supervisor *self, const Rg__GroupStatus *group)
{
    char *hosts[2] = {NULL, NULL};
    size_t count = 0;
    for (size_t i = 0; i < group->n_members && count < 2; i++) {
        const Rg__Member *member = group->members[i];
        if (watch_find_process(&self->watch, member) &&
            procfs_variable((pid_t)member->pid, HOST_VARIABLE, &hosts[count]))
            count++;
    }
    const char *other = count == 2 ? hosts[1] : getenv(HOST_VARIABLE);
    bool differ = hosts[0] && (!other || strcmp(hosts[0], other) != 0);
    free(hosts[0]);
    free(hosts[1]);
    return differ;
}

static bool any_member_claims_a_gpu(const Rg__GroupStatus *group)
{
    for (size_t i = 0; i < group->n_members; i++)
        if (group->members[i]->gpu_digest && !group->members[i]->shares_gpu)
            return true;
    return false;
}

static void check_gpu_use(struct run_supervisor *self)
{
    if (!gpus_needs_use_check(&self->job))
        return;
    const Rg__GroupStatus *group = watch_status(&self->watch);
    if (!group)
        return;
    bool are_exclusive = any_member_claims_a_gpu(group) && !members_pose_as_hosts(self, group);
    struct fixed_text notice = gpus_note_use(&self->job, are_exclusive);
    if (*notice.text)
        report_notice(&self->report, "%s", notice.text);
}

/* A group that starts to wait for newcomers has no event for that, so this polls. Returns when to call it
 * again. */
static int64_t check_size_rule(struct run_supervisor *self)
{
    if (!respawn_needs_size_check(&self->job))
        return NEVER;
    if (clock_now_ms() >= self->size_check_ms) {
        const Rg__GroupStatus *group = watch_status(&self->watch);
        if (group)
            respawn_note_size(&self->job, group);
        self->size_check_ms = clock_now_ms() + loop_status_pause_ms(self);
    }
    return respawn_needs_size_check(&self->job) ? self->size_check_ms : NEVER;
}

/* Once the job is under way, it goes on without a newcomer that cannot be started. */
static void start_newcomer(struct run_supervisor *self, uint32_t index)
{
    struct job_outcome start = members_start_one(&self->members, &self->report, &self->job, index);
    if (start.code != CODE_OK) {
        report_notice(&self->report, "%s", start.reason.text);
        job_note_exit(&self->job, index, W_EXITCODE(start.code, 0));
    }
}

static uint32_t add_spare(struct run_job *job, uint32_t local_rank)
{
    uint32_t slot = job->next_spare_slot++;
    return job_add_newcomer(job, slot, local_rank, 0);
}

struct job_outcome newcomers_start_first(struct run_supervisor *self)
{
    uint32_t local_rank;
    while (gpus_place_spare(&self->job, &local_rank)) {
        uint32_t index = add_spare(&self->job, local_rank);
        struct job_outcome start = members_start_one(&self->members, &self->report, &self->job, index);
        if (start.code != CODE_OK)
            return start;
    }
    return OUTCOME_OK;
}

static void start_spares(struct run_supervisor *self)
{
    struct run_job *job = &self->job;
    uint32_t local_rank;
    if (!gpus_place_spare(job, &local_rank))
        return;
    watch_catch_up(&self->watch); /* the group may be over by now */
    while (gpus_place_spare(job, &local_rank)) {
        uint32_t index = add_spare(job, local_rank);
        if (job->gpu_state == GPUS_EXCLUSIVE)
            report_notice(&self->report, "starting %s on the free GPU of LOCAL_RANK %u",
                          job_process_name(&job->processes[index]).text, local_rank);
        start_newcomer(self, index);
    }
}

static void start_replacement(struct run_supervisor *self, uint32_t index)
{
    watch_catch_up(&self->watch); /* the group may be over by now */
    if (respawn_is_wanted(&self->job))
        start_newcomer(self, respawn_add_replacement(&self->job, index));
}

/* Returns when to call it again. */
static int64_t review_respawns(struct run_supervisor *self)
{
    struct run_job *job = &self->job;
    int64_t again_ms = NEVER;
    for (uint32_t index = 0; index < job->process_count; index++) {
        struct respawn_action action = respawn_review(job, &job->processes[index], clock_now_ms());
        if (*action.notice.text)
            report_notice(&self->report, "%s", action.notice.text);
        if (action.kind == RESPAWN_ACTION_KILL)
            members_kill(&self->members, job->processes[index].slot);
        else if (action.kind == RESPAWN_ACTION_START)
            start_replacement(self, index);
        again_ms = earlier(again_ms, action.again_ms);
    }
    return again_ms;
}

int64_t newcomers_tick(struct run_supervisor *self)
{
    int64_t again_ms = check_gpu_count_deadline(self);
    again_ms = earlier(again_ms, check_size_rule(self));
    uint64_t handled_before = self->watch.handled_sequence;

    /* The spares that have a GPU either way start first, so that the notice counts only those that are held
     * back. */
    start_spares(self);
    check_gpu_use(self);
    start_spares(self);
    again_ms = earlier(again_ms, review_respawns(self));

    /* Each start first catches up with the events, and those may call for more. */
    if (self->watch.handled_sequence != handled_before)
        return clock_now_ms();
    return again_ms;
}
