/* Reads the group's events from the daemon, and reconnects. */
#include "client/cli/run/supervisor/group_watch.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/clock.h"
#include "client/cli/exit_code.h"
#include "client/cli/output/fixed_text.h"
#include "client/cli/run/config/run_config.h"
#include "client/cli/run/core/arrival.h"
#include "client/cli/run/output/result_file.h"
#include "client/cli/run/process/procfs.h"
#include "proto/text.h"
#include "proto/transitions.h"

enum { WRAPPERS_MAX = 32 }; /* between a process that was started and its member */

static const state_set watch_transitions[] = {
    /* The job begins. */
    [WATCH_CLOSED] = TO(WATCH_FOLLOWING),
    /* A query fails; or the job ends, or the daemon is given up. */
    [WATCH_FOLLOWING] = TO(WATCH_DISCONNECTED) | TO(WATCH_CLOSED),
    /* A try to connect succeeds or fails; or the job ends, or the daemon is given up. */
    [WATCH_DISCONNECTED] = TO(WATCH_PROBING) | TO(WATCH_DISCONNECTED) | TO(WATCH_CLOSED),
    /* The daemon answers, or does not; or the job ends, or the daemon is given up. */
    [WATCH_PROBING] = TO(WATCH_FOLLOWING) | TO(WATCH_DISCONNECTED) | TO(WATCH_CLOSED),
};

static void set_state(struct group_watch *watch, enum group_watch_state state)
{
    assert(TRANSITION_IS_ALLOWED(watch_transitions, watch->state, state));
    watch->state = state;
}

void watch_init(struct group_watch *watch, struct run_job *job, struct run_report *report)
{
    *watch = (struct group_watch){
        .job = job,
        .report = report,
        .state = WATCH_CLOSED,
        .events.channel.fd = -1,
        .questions.channel.fd = -1,
        .outage = job->config->outage,
    };
}

static void disconnect(struct group_watch *watch)
{
    querier_close(&watch->events);
    querier_close(&watch->questions);
}

void watch_close(struct group_watch *watch)
{
    disconnect(watch);
    if (watch->state != WATCH_CLOSED)
        set_state(watch, WATCH_CLOSED);
}

void watch_give_up(struct group_watch *watch, const char *why)
{
    if (!watch->job->daemon_lost)
        report_notice(watch->report, "lost the daemon: %s", why);
    watch->job->daemon_lost = true;
    watch_close(watch);
}

bool watch_is_in_outage(const struct group_watch *watch)
{
    return watch->state == WATCH_DISCONNECTED || watch->state == WATCH_PROBING;
}

int watch_fd(const struct group_watch *watch)
{
    return watch->events.channel.fd;
}

static Rg__EventsQuery unhandled_events(const struct group_watch *watch)
{
    return events_after(watch->job->config->name, watch->handled_sequence);
}

static bool ask_for_next_events(struct group_watch *watch)
{
    Rg__EventsQuery query = unhandled_events(watch);
    query.wait = !watch_is_in_outage(watch); /* only an answer shows that an outage is over */
    return query_events_start(&watch->events, query);
}

static struct job_outcome unreachable_outcome(const struct querier *querier)
{
    return make_outcome(CODE_NO_DAEMON, text_format("%s", querier->error));
}

/* Whether a group that exists already may be this job's: the other tasks have been quicker, or this one has
 * come back. */
static bool may_await_this_task(const Rg__GroupStatus *group, const struct run_job *job)
{
    if (!run_config_is_multi_task(job->launch))
        return false;
    if (group->state != RG__GROUP_STATUS__STATE__FORMING || run_config_has_private_daemon(job->config))
        return true;
    for (size_t i = 0; i < group->n_members; i++)
        if (job_find_by_id(job, group->members[i]->id) && !job->config->is_returning)
            return false;
    return true;
}

struct job_outcome watch_name_is_taken(const struct group_watch *watch)
{
    return make_outcome(CODE_FAILED, text_format("the name %s is already in use; choose another --name",
                                                 watch->job->config->name));
}

struct job_outcome watch_open(struct group_watch *watch)
{
    const struct run_config *config = watch->job->config;
    if (!querier_open(&watch->questions, config->socket))
        return unreachable_outcome(&watch->questions);
    const Rg__Status *status = query_status(&watch->questions, config->name);
    if (!status)
        return unreachable_outcome(&watch->questions);
    if (status->n_groups > 0 && !may_await_this_task(status->groups[0], watch->job))
        return watch_name_is_taken(watch);

    /* Skips the events of earlier groups of this name, unless they are to show whether this task is back. */
    const Rg__Events *latest = query_events(&watch->questions, events_after(config->name, UINT64_MAX));
    if (!latest)
        return unreachable_outcome(&watch->questions);
    if (!run_config_has_private_daemon(config) && !arrival_is_open(watch->job))
        watch->handled_sequence = latest->next;
    snprintf(watch->node, sizeof watch->node, "%s", watch->questions.node);

    if (!querier_open(&watch->events, config->socket) || !ask_for_next_events(watch))
        return unreachable_outcome(&watch->events);
    set_state(watch, WATCH_FOLLOWING);
    return OUTCOME_OK;
}

static void note_failure(struct group_watch *watch, const struct querier *querier)
{
    if (!outage_note(&watch->outage, querier)) {
        watch_give_up(watch, querier->error);
        return;
    }
    if (!watch_is_in_outage(watch))
        report_notice(watch->report, "%s", outage_notice(&watch->outage, querier).text);
    disconnect(watch);
    set_state(watch, WATCH_DISCONNECTED);
}

/* When the next try is due, or the answer to it. */
static int64_t due_ms(const struct group_watch *watch)
{
    if (watch->state == WATCH_DISCONNECTED)
        return watch->outage.retry_ms;
    if (watch->state == WATCH_PROBING)
        return watch->outage.retry_ms + ANSWER_TIMEOUT_MS;
    return NEVER;
}

int64_t watch_tick(struct group_watch *watch)
{
    if (clock_now_ms() < due_ms(watch))
        return due_ms(watch);
    if (watch->state == WATCH_PROBING) {
        snprintf(watch->events.error, sizeof watch->events.error, "it did not answer within %s",
                 duration_format(ANSWER_TIMEOUT_MS).text);
        note_failure(watch, &watch->events);
    } else if (querier_reopen(&watch->events) && ask_for_next_events(watch)) {
        set_state(watch, WATCH_PROBING);
    } else {
        note_failure(watch, &watch->events);
    }
    return due_ms(watch);
}

static bool is_local(const struct group_watch *watch, const Rg__Member *member)
{
    return strcmp(member->node, watch->node) == 0;
}

struct job_process *watch_find_process(const struct group_watch *watch, const Rg__Member *member)
{
    pid_t pid = (pid_t)member->pid;
    if (!is_local(watch, member) || pid <= 0)
        return NULL;
    pid_t ancestor = pid;
    for (int depth = 0; ancestor > 0 && depth <= WRAPPERS_MAX; depth++) {
        struct job_process *process = job_find_by_pid(watch->job, ancestor);
        if (process)
            return process;
        ancestor = procfs_parent(ancestor);
    }
    /* A wrapper in between may have exited, but the member is still in the session that was started. */
    return job_find_by_pid(watch->job, getsid(pid));
}

static void handle_event(struct group_watch *watch, const Rg__Event *event)
{
    struct run_job *job = watch->job;
    const Rg__Member *member = event->member;
    if (arrival_is_open(job)) {
        arrival_note_event(job, event, member && is_local(watch, member));
        return;
    }
    if (event->kind != RG__EVENT__KIND__TASK) /* whatever follows from a note is reported by itself */
        report_event(watch->report, event);
    job_note_event(job, event, member && is_local(watch, member));
    if (!member)
        return;

    /* Tasks with private daemons need no such mark, since they tell each other how they ended. */
    bool own_member_left = event->rule == RG__RULE__RULE_LEFT && job_find_by_id(job, member->id);
    if (own_member_left && !run_config_has_private_daemon(job->config))
        result_mark_unfinished(job->launch);

    if (event->kind == RG__EVENT__KIND__JOINED) {
        struct job_process *process = watch_find_process(watch, member);
        if (process) {
            report_admission(watch->report, process, member->id);
            job_note_admission(job, process, member->id);
        }
    }
}

/* The events after a verdict to restart belong to the next start, and wait until the job is set up for that.
 */
static bool is_between_starts(const struct group_watch *watch)
{
    const struct task_roster *roster = &watch->job->roster;
    return roster->verdict == VERDICT_RESTART && !roster_leaves_out_own_task(roster);
}

static void handle_page(struct group_watch *watch, const Rg__Events *page)
{
    if (page->lost && !arrival_is_open(watch->job) && page->next > watch->handled_sequence)
        report_notice(watch->report, "some events may be missing: the daemon keeps only its latest");
    if (!arrival_is_open(watch->job))
        report_choose_reporting_task(watch->report, page, watch->handled_sequence);
    for (size_t i = 0; i < page->n_events && !is_between_starts(watch); i++) {
        if (page->events[i]->sequence <= watch->handled_sequence)
            continue; /* the other connection brought it */
        watch->handled_sequence = page->events[i]->sequence;
        if (!roster_leaves_out_own_task(&watch->job->roster))
            handle_event(watch, page->events[i]);
    }
    if (page->next > watch->handled_sequence && !is_between_starts(watch))
        watch->handled_sequence = page->next;
}

void watch_read(struct group_watch *watch)
{
    const Rg__Events *page;
    enum channel_status status = query_events_finish(&watch->events, &page);
    if (status == CHANNEL_EMPTY)
        return;
    if (status != CHANNEL_MESSAGE) {
        note_failure(watch, &watch->events);
        return;
    }
    if (watch->state == WATCH_PROBING) {
        if (page->next < watch->handled_sequence) {
            watch_give_up(watch, "it came back without its state");
            return;
        }
        report_notice(watch->report, OUTAGE_OVER);
        watch->outage.ongoing = false;
        set_state(watch, WATCH_FOLLOWING);
    }
    handle_page(watch, page);
    if (!ask_for_next_events(watch))
        note_failure(watch, &watch->events);
}

/* After an outage this connection is opened again only when it is needed. */
static bool can_ask(struct group_watch *watch)
{
    if (watch->state != WATCH_FOLLOWING || watch->job->daemon_lost)
        return false;
    if (watch->questions.channel.fd >= 0 || querier_reopen(&watch->questions))
        return true;
    note_failure(watch, &watch->questions);
    return false;
}

void watch_catch_up(struct group_watch *watch)
{
    if (!can_ask(watch))
        return;
    const Rg__Events *page;
    do {
        page = query_events(&watch->questions, unhandled_events(watch));
        if (!page) {
            note_failure(watch, &watch->questions);
            return;
        }
        handle_page(watch, page);
    } while (page->more && !is_between_starts(watch));
}

const Rg__GroupStatus *watch_status(struct group_watch *watch)
{
    if (!can_ask(watch))
        return NULL;
    const Rg__Status *status = query_status(&watch->questions, watch->job->config->name);
    if (!status) {
        note_failure(watch, &watch->questions);
        return NULL;
    }
    return status->n_groups > 0 ? status->groups[0] : NULL;
}

const Rg__NodeStatus *watch_own_node(struct group_watch *watch)
{
    if (!can_ask(watch))
        return NULL;
    const Rg__Nodes *nodes = query_nodes(&watch->questions);
    if (!nodes) {
        note_failure(watch, &watch->questions);
        return NULL;
    }
    for (size_t i = 0; i < nodes->n_nodes; i++)
        if (strcmp(nodes->nodes[i]->name, watch->node) == 0)
            return nodes->nodes[i];
    return NULL;
}

bool watch_founders_wait(struct group_watch *watch)
{
    const Rg__GroupStatus *group = watch_status(watch);
    bool is_forming = group && group->state == RG__GROUP_STATUS__STATE__FORMING;
    watch_catch_up(watch);
    return is_forming;
}
