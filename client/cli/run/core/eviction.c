/* Decides between a drain and a stop, and when the task is gone. */
#include "client/cli/run/core/eviction.h"

#include <assert.h>
#include <signal.h>
#include <string.h>

#include "proto/text.h"
#include "proto/transitions.h"

enum {
    LISTEN_MS = 1000, /* for the other pods to get the same signal, and to say so */
    DRAIN_MS = 10000, /* for the drain to be stored, which takes a quorum */
};

static const state_set eviction_transitions[] = {
    /* SIGTERM comes while the group runs, or after its good end. */
    [EVICTION_NONE] = TO(EVICTION_ANNOUNCED),
    /* The drain is stored; or the signal is for the whole job, or the job cannot do without this task. */
    [EVICTION_ANNOUNCED] = TO(EVICTION_DRAINING) | TO(EVICTION_IS_STOP),
    /* The members are gone, or their time is up; or as above. */
    [EVICTION_DRAINING] = TO(EVICTION_DONE) | TO(EVICTION_IS_STOP),
    [EVICTION_DONE] = FINAL_STATE,
    [EVICTION_IS_STOP] = FINAL_STATE,
};

static void set_state(struct run_job *job, enum eviction_state state)
{
    assert(TRANSITION_IS_ALLOWED(eviction_transitions, job->eviction.state, state));
    job->eviction.state = state;
}

bool eviction_is_pending(const struct run_job *job)
{
    return job->eviction.state == EVICTION_ANNOUNCED || job->eviction.state == EVICTION_DRAINING;
}

static bool job_is_well(const struct run_job *job)
{
    return job->group != GROUP_UNFORMED && !job->group_failed && !job->daemon_lost &&
           !*job->roster.failure.text && !*job->roster.signal.text &&
           !roster_leaves_out_own_task(&job->roster);
}

static struct job_action stop(struct run_job *job, const char *why, int64_t now_ms)
{
    set_state(job, EVICTION_IS_STOP);
    struct job_action action = job_note_signal(job, SIGTERM, now_ms);
    action.notice = text_format("%s: stopping the members, by force after %s", why,
                                duration_format(job_grace_ms(job)).text);
    return action;
}

static struct job_action leave(struct run_job *job, const char *why, int64_t now_ms)
{
    set_state(job, EVICTION_DONE);
    return job_stop_at_once(job, SIGTERM, why, now_ms);
}

struct job_action eviction_note_signal(struct run_job *job, int number, int64_t now_ms)
{
    if (eviction_is_pending(job) && signal_asks_to_stop(number)) {
        if (number == SIGTERM && now_ms - job->eviction.since_ms < SIGNAL_ECHO_MS)
            return (struct job_action){0};
        set_state(job, EVICTION_IS_STOP);
    }
    /* Only a private daemon takes a drain from the job. */
    bool is_eviction = number == SIGTERM && !job->stop_signal && job->eviction.state == EVICTION_NONE &&
                       job->launch->is_evictable && run_config_has_own_cluster(job->launch) &&
                       job_is_well(job);
    if (!is_eviction)
        return job_note_signal(job, number, now_ms);
    set_state(job, EVICTION_ANNOUNCED);
    job->eviction.since_ms = now_ms;
    return (struct job_action){
        .notice = text_format("got SIGTERM: this pod's members leave between two steps, by force after %s",
                              duration_format(job_grace_ms(job)).text)};
}

/* The other tasks need to hear whether such a member has done its last work. */
static bool is_finishing(const struct run_job *job)
{
    for (uint32_t i = 0; i < job->process_count; i++)
        if (job->processes[i].has_left)
            return true;
    return job->group == GROUP_OVER;
}

static bool most_tasks_are_evicted(const struct run_job *job)
{
    uint64_t members = (uint64_t)job->roster.evicted * run_config_founders(job->config);
    /* A task that has come back knows the group's size only from its next rebuild. */
    return 2 * members > (job->group_size > 0 ? job->group_size : job->config->size);
}

struct job_action eviction_review(struct run_job *job, int64_t now_ms)
{
    assert(eviction_is_pending(job));
    int64_t waited_ms = now_ms - job->eviction.since_ms;
    bool is_due = waited_ms >= job_grace_ms(job);
    if (!job_is_well(job))
        return stop(job, "the job does not go on", now_ms);
    if (is_finishing(job))
        return is_due ? stop(job, "the job's last work is not done", now_ms) : (struct job_action){0};
    if (most_tasks_are_evicted(job))
        return stop(job, "most of the job's pods have got SIGTERM", now_ms);
    if (job->eviction.state == EVICTION_ANNOUNCED && waited_ms >= DRAIN_MS)
        return stop(job, "the daemons have stored no drain", now_ms);
    if (job->eviction.state == EVICTION_DRAINING && is_due)
        return leave(job, "the time to leave is over", now_ms);
    return (struct job_action){0};
}

bool eviction_needs_note(const struct run_job *job)
{
    return job->eviction.state == EVICTION_ANNOUNCED && !is_finishing(job) &&
           !job->roster.seats[job->roster.own_seat].is_evicted;
}

bool eviction_needs_drain(const struct run_job *job, int64_t now_ms)
{
    return job->eviction.state == EVICTION_ANNOUNCED && !is_finishing(job) &&
           now_ms - job->eviction.since_ms >= LISTEN_MS;
}

/* The blockers would show the same, but only once the members are on their way out. */
struct job_action eviction_note_nodes(struct run_job *job, const Rg__Nodes *nodes, int64_t now_ms)
{
    const struct task_map *map = &job->launch->task_map;
    struct task_node_name own = task_map_node_name(map, map->own);
    uint32_t voters = 0, staying = 0;
    for (size_t i = 0; i < nodes->n_nodes; i++) {
        const Rg__NodeStatus *node = nodes->nodes[i];
        voters += node->voter;
        staying += node->voter && node->state != RG__NODE_STATUS__STATE__LOST && !node->drain &&
                   strcmp(node->name, own.text) != 0;
    }
    if (2 * staying <= voters)
        return stop(job, "the job's daemons have no quorum without this pod", now_ms);
    return (struct job_action){0};
}

void eviction_note_drain(struct run_job *job)
{
    set_state(job, EVICTION_DRAINING);
}

bool eviction_needs_blockers(const struct run_job *job)
{
    return job->eviction.state == EVICTION_DRAINING && !is_finishing(job);
}

/* A member that is drained exits by itself. A newcomer that is still starting has nothing to lose. */
static bool has_members(const struct run_job *job)
{
    for (uint32_t i = 0; i < job->process_count; i++) {
        const struct job_process *process = &job->processes[i];
        if (job_process_is_active(process) ||
            (!job_process_has_exited(process) && !job_process_is_spare(process)))
            return true;
    }
    return false;
}

struct job_action eviction_note_blockers(struct run_job *job, const Rg__Blockers *blockers, int64_t now_ms)
{
    for (size_t i = 0; i < blockers->n_blockers; i++)
        if (!blockers->blockers[i]->is_passing)
            return stop(
                job,
                text_format("the job cannot do without this pod (%.600s)", blockers->blockers[i]->text).text,
                now_ms);
    if (blockers->n_blockers == 0 && !has_members(job))
        return leave(job, "this pod is drained", now_ms);
    return (struct job_action){0};
}

struct job_outcome eviction_excuse_failure(const struct run_job *job, struct job_outcome own)
{
    bool pod_has_gone = job->launch->is_evictable && (*job->roster.signal.text || job->roster.evicted > 0);
    if (own.code != CODE_FAILED || job->failure_is_final || !pod_has_gone)
        return own;
    return make_outcome(CODE_SIGNAL_BASE + SIGTERM,
                        text_format("after a pod was stopped, %.700s", own.reason.text));
}
