/* Adds up the newcomers that can still come. */
#include "client/cli/run/core/shortage.h"

#include <inttypes.h>

#include "client/cli/run/core/gpu_placement.h"
#include "client/cli/run/core/respawn.h"
#include "client/cli/run/core/restart.h"
#include "proto/text.h"
#include "proto/view.h"

static bool is_coming(const struct run_job *job, const struct job_process *process)
{
    return respawn_is_owed(job, process) ||
           (job_process_is_spare(process) && !job_process_has_exited(process));
}

/* Whether one of this task's slots will stay empty. */
static bool has_lost_a_slot(const struct run_job *job)
{
    for (uint32_t i = 0; i < job->process_count; i++) {
        const struct job_process *process = &job->processes[i];
        if (!job_process_is_active(process) && process->respawn != RESPAWN_DONE && !is_coming(job, process))
            return true;
    }
    return false;
}

static bool has_reason_to_doubt(const struct run_job *job)
{
    return !respawn_is_enabled(job) || has_lost_a_slot(job) || job->roster.any_signalled ||
           job->loss.is_of_hardware || job->roster.supply_epoch >= job->loss.epoch;
}

bool shortage_needs_check(const struct run_job *job)
{
    return job_is_going_on(job) && job->loss.epoch != 0 && has_reason_to_doubt(job);
}

static uint32_t count_own_supply(const struct run_job *job, uint32_t own_spares)
{
    uint32_t supply = 0;
    if (job->gpu_state != GPUS_EXCLUSIVE || gpus_spare_may_start(job))
        supply = run_config_slots(job->config) - job->next_spare_slot;
    for (uint32_t i = 0; i < job->process_count; i++)
        if (is_coming(job, &job->processes[i]))
            supply++;
    return supply > own_spares ? supply - own_spares : 0;
}

/* All tasks have the same options. The members of a broken unit can become spares by themselves. */
static bool others_may_supply(const struct run_job *job, const Rg__GroupStatus *group)
{
    return run_config_is_multi_task(job->launch) &&
           (respawn_is_enabled(job) || job->config->spares > 0 || settings_unit(group->settings) > 1);
}

struct others_supply {
    uint64_t count;
    bool is_known;          /* every task that can be reached has said */
    struct fixed_text away; /* the node of the first that cannot; or empty */
};

static struct others_supply count_others_supply(const struct run_job *job, uint32_t epoch,
                                                const bool *is_away)
{
    const struct task_roster *roster = &job->roster;
    const struct task_map *map = &job->launch->task_map;
    struct others_supply supply = {.is_known = true};
    for (uint32_t seat = 0; seat < roster->seat_count; seat++) {
        if (seat == roster->own_seat || !roster_is_present(roster, seat))
            continue;
        if (roster->seats[seat].supply_epoch == epoch)
            supply.count += roster->seats[seat].supply;
        else if (!is_away[seat])
            supply.is_known = false;
        else if (!*supply.away.text)
            supply.away = text_format("%s", task_map_node_name(map, roster_task_of(map, seat)).text);
    }
    return supply;
}

/* Beside a shared daemon, anybody may start newcomers, also on other nodes. So that wait is cut short only
 * for a restart, which would not bring back a node or a GPU. */
static bool may_end_the_wait(const struct run_job *job)
{
    if (job->past.notes_are_refused)
        return false;
    return run_config_has_private_daemon(job->config) ||
           (restart_is_enabled(job) && !job->loss.is_of_hardware);
}

static struct fixed_text describe_shortage(const Rg__GroupStatus *group)
{
    const Rg__Settings *settings = group->settings;
    if (group->n_members >= settings->min_size)
        return text_format("a unit that the group needs has lost a member");
    return text_format("%zu of %" PRIu32 " members left in the group, below min_size %" PRIu32,
                       group->n_members, settings->size, settings->min_size);
}

static void act_on_shortage(struct run_job *job, const Rg__GroupStatus *group, struct shortage_action *action)
{
    if (may_end_the_wait(job)) {
        action->failure = text_format("%s, and no more newcomers will be started; %.380s",
                                      describe_shortage(group).text, job_describe_loss(job).text);
    } else if (!job->loss.wait_is_announced) {
        job->loss.wait_is_announced = true;
        action->notice =
            text_format("the group waits up to %s for newcomers, and this job will start no more",
                        duration_format(group->settings->newcomer_timeout_ms).text);
    }
}

/* Only a task on that node could still make the group whole. Returns false once it would have given up. */
static bool await_lost_node(struct run_job *job, const Rg__GroupStatus *group, const char *node,
                            int64_t now_ms, struct shortage_action *action)
{
    int64_t reconnect_ms = job->config->outage.limit_ms;
    bool is_bounded = may_end_the_wait(job) && reconnect_ms < group->settings->newcomer_timeout_ms;
    if (job->loss.away_since_ms != 0)
        return !is_bounded || now_ms - job->loss.away_since_ms < reconnect_ms;

    job->loss.away_since_ms = now_ms;
    if (is_bounded)
        action->notice =
            text_format("the group waits up to %s for %s to come back (--reconnect), and then fails",
                        duration_format(reconnect_ms).text, node);
    else
        action->notice =
            text_format("the group waits up to %s for newcomers, or for %s to come back (newcomer_timeout)",
                        duration_format(group->settings->newcomer_timeout_ms).text, node);
    return true;
}

struct shortage_action shortage_review(struct run_job *job, const Rg__GroupStatus *group, uint32_t own_spares,
                                       const bool *is_away, int64_t now_ms)
{
    struct shortage_action action = {.epoch = group->epoch};
    if (!group->awaits_newcomers)
        return action;
    /* A group that waits shows whether it can shrink, and so whether its members are replaced. */
    if (job->size_rule == SIZE_UNKNOWN)
        respawn_note_size(job, group);
    if (!has_reason_to_doubt(job))
        return action;

    uint32_t own_supply = count_own_supply(job, own_spares);
    struct others_supply others = {.is_known = true};
    if (others_may_supply(job, group)) {
        const struct roster_seat *own = &job->roster.seats[job->roster.own_seat];
        if (own->supply_epoch != group->epoch || own->supply != own_supply)
            action.note = (struct note_draft){
                .kind = RG__TASK_NOTE__KIND__SUPPLY, .epoch = group->epoch, .count = own_supply};
        others = count_others_supply(job, group->epoch, is_away);
    }
    uint64_t supply = group->n_spares + own_supply + others.count;
    bool is_short = supply == 0 || group->n_members + supply < group->settings->min_size;
    if (!others.is_known || !is_short) {
        job->loss.away_since_ms = 0;
        return action;
    }
    if (!*others.away.text || !await_lost_node(job, group, others.away.text, now_ms, &action))
        act_on_shortage(job, group, &action);
    return action;
}
