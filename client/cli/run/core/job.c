/* Keeps the job's record up to date with its processes' exits and the group's events. */
#include "client/cli/run/core/job.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/clock.h"
#include "client/cli/errors.h"
#include "client/cli/output/describe.h"
#include "client/cli/run/config/task_map.h"
#include "client/cli/run/core/notes.h"
#include "client/cli/run/core/remaining_tasks.h"
#include "client/cli/run/core/respawn.h"
#include "client/cli/run/core/restrictions.h"
#include "proto/message.h"
#include "proto/rules.h"
#include "proto/transitions.h"

enum { GRACE_WITH_CHECKPOINTS_MS = 120000 };

/* The daemon decides the order of the events, and may drop some. Somebody may also form a new group of the
 * same name before this task has ended. So the only impossible move is back to the start. */
static const state_set group_transitions[] = {
    /* The last founder joins, or the group fails before that. */
    [GROUP_UNFORMED] = TO(GROUP_FORMED) | TO(GROUP_OVER),
    /* The group ends or fails; or that event is lost, and a namesake forms. */
    [GROUP_FORMED] = TO(GROUP_OVER) | TO(GROUP_FORMED),
    /* A namesake forms, or fails to. */
    [GROUP_OVER] = TO(GROUP_FORMED) | TO(GROUP_OVER),
};

static void set_group_state(struct run_job *job, enum job_group_state state)
{
    assert(TRANSITION_IS_ALLOWED(group_transitions, job->group, state));
    job->group = state;
}

static void begin_start(struct run_job *job, const struct run_config *config)
{
    uint32_t founders = run_config_founders(config);
    *job = (struct run_job){
        .config = config,
        .processes = allocated(calloc(founders, sizeof *job->processes)),
        .process_count = founders,
        .founder_count = founders,
        .running = founders,
        .first_exited_founder = NO_PROCESS,
        .first_failed_founder = NO_PROCESS,
        .next_spare_slot = founders,
        .stop_deadline_ms = NEVER,
        .dismiss_spares_ms = NEVER,
        .all_silent_since_ms = NEVER,
    };
    for (uint32_t slot = 0; slot < founders; slot++) {
        job->processes[slot] = (struct job_process){
            .slot = slot,
            .local_rank = run_config_local_rank(config, slot),
            .id = config->task_map.rank * founders + slot,
        };
    }
}

void job_init(struct run_job *job, const struct run_config *config)
{
    begin_start(job, config);
    job->launch = config;
    roster_init(&job->roster, &config->task_map);
}

static void free_start(struct run_job *job)
{
    last_step_free(&job->last_step);
    last_step_free(&job->arrival.last_step);
    message_free(job->arrival.welcome);
    free(job->arrival.is_heard);
    free(job->processes);
    remaining_config_free(job->remaining);
}

void job_free(struct run_job *job)
{
    free_start(job);
    roster_free(&job->roster);
}

void job_start_again(struct run_job *job)
{
    assert(!job->stop_signal);
    struct run_job old = *job;
    struct run_config *remaining = remaining_config_create(old.launch, &old.roster);
    begin_start(job, remaining ? remaining : old.launch);
    job->launch = old.launch;
    job->remaining = remaining;
    job->restarts = old.restarts + 1;
    job->past = old.past;
    job->past.restarts_used = old.roster.verdict_count;
    deaths_note_restart(&job->past.deaths);
    job->eviction = old.eviction;
    job->roster = old.roster;
    roster_start_again(&job->roster);

    job->daemon_lost = old.daemon_lost;
    job->gpu_count = old.gpu_count;
    if (old.gpu_state == GPUS_COUNTING)
        job->gpu_state = GPUS_COUNTING;
    free_start(&old);
}

static void drop_founders(struct run_job *job)
{
    assert(job->restarts == 0 && job->group == GROUP_UNFORMED && job->processes[0].pid == 0);
    job->process_count = job->founder_count = job->running = 0;
}

void job_return(struct run_job *job, const Rg__TaskNote *welcome)
{
    drop_founders(job);
    const Rg__TaskNote__Standing *standing = welcome->standing;
    job->restarts = welcome->start;
    job->past.restarts_used = welcome->count;
    job->past.furthest_step = welcome->step;
    job->past.is_restartable = standing->is_restartable;
    roster_take_empty_seats(&job->roster, welcome);
    job->remaining = remaining_config_create(job->launch, &job->roster);
    if (job->remaining)
        job->config = job->remaining;

    /* It starts no spare into a start that is over. */
    job->next_spare_slot = run_config_slots(job->config);
    if (standing->has_failed) {
        set_group_state(job, GROUP_OVER);
        job->group_failed = true;
        job->failure_is_final = standing->failure_is_final;
        job->group_failure = text_format("%s", welcome->text);
    } else if (!standing->has_formed) {
        /* A program that never joins takes no newcomer, and must not run a second time beside the rest. */
        job->forming_failure = make_outcome(
            CODE_FAILED, text_format("the task was lost, and came back, before the group formed"));
    } else {
        set_group_state(job, GROUP_FORMED);
        job->loss = (struct job_loss){
            .epoch = welcome->epoch, .member = NO_ID, .cause = text_format("a task was lost")};
        job->next_spare_slot = run_config_founders(job->config);
        for (uint32_t slot = 0; slot < job->next_spare_slot; slot++)
            job_add_newcomer(job, slot, run_config_local_rank(job->config, slot), 0);
    }
}

void job_miss_end(struct run_job *job, bool has_ended, struct fixed_text failure)
{
    drop_founders(job);
    job->any_finished = true;
    job->group_failed = *failure.text != '\0';
    job->group_failure = failure;
    if (has_ended || job->group_failed)
        set_group_state(job, GROUP_OVER);
}

void job_lose_seat(struct run_job *job)
{
    job->has_lost_seat = true;
    roster_leave(&job->roster);
    set_group_state(job, GROUP_OVER);
}

int64_t job_grace_ms(const struct run_job *job)
{
    /* Such a job writes a checkpoint before it exits. */
    if (job->past.is_restartable && !job->config->grace_is_given)
        return GRACE_WITH_CHECKPOINTS_MS;
    return job->config->grace_ms;
}

uint32_t job_add_newcomer(struct run_job *job, uint32_t slot, uint32_t local_rank, uint32_t restarts)
{
    assert(slot < run_config_slots(job->config));
    uint32_t index = job->process_count++;
    job->processes = allocated(reallocarray(job->processes, job->process_count, sizeof *job->processes));

    /* The tasks take the numbers in turn, so that labels differ without any task asking another. */
    const struct task_map *task_map = &job->config->task_map;
    uint32_t earlier_newcomers = index - job->founder_count;
    job->processes[index] = (struct job_process){
        .slot = slot,
        .local_rank = local_rank,
        .restarts = restarts,
        .newcomer = earlier_newcomers * task_map->tasks + task_map->rank + 1,
        .id = NO_ID,
    };
    job->running++;
    return index;
}

struct job_process *job_find_by_id(const struct run_job *job, uint32_t id)
{
    for (uint32_t i = 0; i < job->process_count; i++)
        if (job->processes[i].id == id)
            return &job->processes[i];
    return NULL;
}

struct job_process *job_find_by_pid(const struct run_job *job, pid_t pid)
{
    for (uint32_t i = job->process_count; i > 0; i--)
        if (job->processes[i - 1].pid == pid)
            return &job->processes[i - 1];
    return NULL;
}

bool job_is_going_on(const struct run_job *job)
{
    return job->group == GROUP_FORMED && job->stop == STOP_NONE && !job->daemon_lost &&
           job->eviction.state != EVICTION_DRAINING;
}

struct fixed_text job_describe_loss(const struct run_job *job)
{
    const struct job_process *process = job_find_by_id(job, job->loss.member);
    if (process && process->excluded_by == RG__RULE__RULE_DIED && process->wait_status != 0)
        return job_process_describe_exit(process);
    return job->loss.cause;
}

static void note_loss(struct job_loss *loss, const Rg__Event *event)
{
    loss->epoch = event->epoch;
    if (event->rule == RG__RULE__RULE_NODE_LOST || event->rule == RG__RULE__RULE_DRAINED ||
        event->rule == RG__RULE__RULE_GPU_FAULT || rule_traits(event->rule)->blames_the_link)
        loss->is_of_hardware = true;
    if (loss->cause_is_reason)
        return;
    loss->member = event->member->id;
    loss->cause = deaths_describe_exclusion(event);
    loss->cause_is_reason = event->rule == RG__RULE__RULE_GAVE_UP;
}

static void note_failure(struct run_job *job, const Rg__Event *event)
{
    job->group_failed = true;
    job->failure_is_final = event->is_final;
    job->group_failure = text_format("the group %s", describe_event(event).text);
    /* The daemon may know only that too few are left, or may quote the cause in part. */
    bool has_cause = strstr(event->detail, text_format("%.64s", job->loss.cause.text).text) != NULL;
    if (job->loss.cause_is_reason && !event->is_final && !has_cause)
        job->group_failure = text_format("%s; %s", job->group_failure.text, job->loss.cause.text);
}

/* Only a job that gets further than it has ever been earns its restarts back. */
static void note_step(struct job_past *past, uint64_t step)
{
    if (step <= past->furthest_step)
        return;
    past->furthest_step = step;
    past->restarts_used = 0;
}

static void note_departure(struct run_job *job, const Rg__Event *event, bool is_local)
{
    if (event->kind != RG__EVENT__KIND__LEFT)
        note_loss(&job->loss, event);
    bool called_leave = event->rule == RG__RULE__RULE_LEFT;
    if (called_leave)
        job->any_finished = true;

    struct job_process *process = job_find_by_id(job, event->member->id);
    if (process)
        respawn_note_departure(job, process);
    if (!process) {
        /* With several tasks, the member may well be that of another task on this node. */
        if (called_leave && is_local && !run_config_is_multi_task(job->launch))
            job->unmatched_leavers++;
    } else if (event->kind == RG__EVENT__KIND__EXCLUDED) {
        process->excluded_by = event->rule;
        process->death_step = event->step;
        process->death_epoch = deaths_need_exit(event) ? event->epoch : 0;
    } else if (event->kind == RG__EVENT__KIND__REMOVED || event->rule == RG__RULE__RULE_ENDED) {
        /* A newcomer that the others left before it had the state has neither finished nor failed. */
        process->removed_by = event->rule;
    } else {
        process->has_left = true;
    }
}

void job_note_event(struct run_job *job, const Rg__Event *event, bool is_local)
{
    goodput_note_event(&job->past.goodput, event, job->stop_signal != 0);
    if (event->kind == RG__EVENT__KIND__LOST_TIME) /* which changes nothing, and has its view's old step */
        return;
    if (event->kind == RG__EVENT__KIND__TASK) {
        if (event->note && event->note->kind == RG__TASK_NOTE__KIND__FOUNDER_REFUSED)
            restrictions_note_refusal(job, event->note);
        else if (event->note && run_config_is_multi_task(job->launch))
            notes_receive(job, event->note);
        return;
    }
    /* Its step is only that of the view, which may be long past. */
    if (event->kind == RG__EVENT__KIND__RESTARTABLE) {
        job->past.is_restartable = true;
        return;
    }
    note_step(&job->past, event->step);
    deaths_note_event(&job->past.deaths, event);
    last_step_note(&job->last_step, event);
    switch (event->kind) {
    case RG__EVENT__KIND__FORMED:
        set_group_state(job, GROUP_FORMED);
        job->group_size = event->size;
        break;
    case RG__EVENT__KIND__JOINED:
        job->any_admitted = true;
        break;
    case RG__EVENT__KIND__LEFT:
        job->any_left = true;
        job->may_be_ending = true;
        break;
    case RG__EVENT__KIND__REBUILDING:
    case RG__EVENT__KIND__RECOVERED:
        job->may_be_ending = false;
        job->group_size = event->size;
        job->loss = (struct job_loss){0};
        if (event->kind == RG__EVENT__KIND__RECOVERED)
            roster_note_recovery(&job->roster);
        break;
    case RG__EVENT__KIND__ENDED:
        set_group_state(job, GROUP_OVER);
        break;
    case RG__EVENT__KIND__FAILED:
        set_group_state(job, GROUP_OVER);
        note_failure(job, event);
        break;
    default:
        break;
    }
    if (event->member && event->kind != RG__EVENT__KIND__JOINED)
        note_departure(job, event, is_local);
}

void job_note_admission(const struct run_job *job, struct job_process *process, uint32_t id)
{
    process->id = id;
    process->furthest_at_admission = job->past.furthest_step;
    process->excluded_by = RG__RULE__RULE_NONE;
    process->removed_by = RG__RULE__RULE_NONE;
    respawn_note_admission(process);
}

void job_note_exit(struct run_job *job, uint32_t index, int wait_status)
{
    assert(index < job->process_count && job->running > 0);
    struct job_process *process = &job->processes[index];
    job_process_set_state(process, PROCESS_EXITED);
    process->wait_status = wait_status;
    job->running--;
    if (process->newcomer)
        return;
    if (job->first_exited_founder == NO_PROCESS)
        job->first_exited_founder = index;
    if (job->first_failed_founder == NO_PROCESS && wait_status != 0)
        job->first_failed_founder = index;
}
