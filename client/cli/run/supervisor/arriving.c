/* Gets the facts that core/arrival.h needs, tells its notes, and words a wait that was in vain. */
#include "client/cli/run/supervisor/arriving.h"

#include <string.h>
#include <sys/random.h>

#include "client/cli/clock.h"
#include "client/cli/run/core/arrival.h"
#include "client/cli/run/core/job_outcome.h"
#include "client/cli/run/output/result_file.h"
#include "client/cli/run/supervisor/telling.h"
#include "proto/text.h"

enum {
    START_NOTICE_MS = 10000, /* until the user is told what the start waits for */
    START_NOTE_TRIES_MAX = 10,
    START_NOTE_PAUSE_MS = 500,
};

static bool is_private(const struct run_supervisor *self)
{
    return run_config_has_private_daemon(self->job.launch);
}

static struct fixed_text describe_voters(const struct run_supervisor *self)
{
    const struct run_config *config = self->job.config;
    struct task_id voters[JOB_VOTERS_MAX];
    uint32_t count = task_map_voters(&config->task_map, voters);
    struct fixed_text addresses = NO_TEXT;
    for (uint32_t i = 0; i < count; i++)
        text_add_to_list(&addresses, task_map_voter_address(&config->task_map, voters[i], config->port).text);
    const char *warning = self->report.daemon_warning.text;
    if (*warning)
        return text_format("the voters at %s (%s)", addresses.text, warning);
    return text_format("the voters at %s", addresses.text);
}

static struct fixed_text describe_awaited(const struct run_supervisor *self)
{
    const struct run_job *job = &self->job;
    const struct task_map *map = &job->launch->task_map;
    /* There has been no answer at all, so there is no quorum. */
    if (is_private(self) && self->task_status.arrived == 0)
        return describe_voters(self);
    if (job->arrival.state == ARRIVAL_GATHERING) {
        if (*self->task_status.missing.text)
            return self->task_status.missing;
        struct task_id unready = roster_task_of(map, arrival_first_unready(job));
        return text_format("%s", task_map_node_name(map, unready).text);
    }
    const Rg__TaskNote *welcome = job->arrival.welcome;
    if (!welcome)
        return text_format("the other tasks of %s", job->launch->name);
    if (!welcome->standing->has_formed)
        return text_format("a group to join, since the job has been started again without this task");
    return text_format("this node's earlier members to be gone from the group");
}

static struct job_outcome explain_timeout(struct run_supervisor *self)
{
    const struct run_config *config = self->job.launch;
    struct job_outcome outcome;
    if (result_read_missed(config, &outcome)) {
        self->report.outcome_is_news = true;
        return outcome;
    }
    struct fixed_text wait =
        text_format("waited %s in vain for %.400s", duration_format(config->start_timeout_ms).text,
                    describe_awaited(self).text);
    if (self->job.arrival.was_welcomed)
        return make_outcome(CODE_NO_DAEMON, wait);
    if (!is_private(self))
        return make_outcome(CODE_NO_DAEMON,
                            text_format("%s, so there is no job to join: the last of that name went on "
                                        "without this node, and is over",
                                        wait.text));
    return make_outcome(CODE_NO_DAEMON,
                        text_format("%s, so there is no job: it is over, or has not started. Every node must "
                                    "run this with the same hosts, sizes, port, and --name or else command, "
                                    "and have the same secret in %s",
                                    wait.text, config->secret_source));
}

/* Tasks that share a node and its daemon cannot tell whose a member is. */
static bool has_member_of_own_seat(const struct run_supervisor *self, const Rg__GroupStatus *group)
{
    if (!is_private(self) && task_map_tasks_on_own_host(&self->job.launch->task_map) > 1)
        return false;
    for (size_t i = 0; i < group->n_members; i++)
        if (strcmp(group->members[i]->node, self->watch.node) == 0)
            return true;
    return false;
}

static struct arrival_facts gather_facts(struct run_supervisor *self)
{
    const struct task_status *status = &self->task_status;
    struct arrival_facts facts = {0};
    if (is_private(self)) {
        facts.all_daemons_are_up = status->arrived >= self->job.launch->task_map.tasks;
        facts.other_tasks_are_done = status->others_running == 0;
        struct task_id first_voters[JOB_VOTERS_MAX];
        facts.is_voter = status->is_voter;
        facts.lacks_voters = status->voters < task_map_voters(&self->job.launch->task_map, first_voters);
        facts.seat_is_in_use = status->own_is_drained;
    }
    if (self->job.arrival.state == ARRIVAL_GATHERING)
        return facts;
    const Rg__GroupStatus *group = watch_status(&self->watch);
    if (group && group->state != RG__GROUP_STATUS__STATE__FORMING) {
        facts.group_runs = true;
        facts.seat_is_in_use |= has_member_of_own_seat(self, group);
    }
    watch_catch_up(&self->watch);
    return facts;
}

/* Returns when to call it again. */
static int64_t review(struct run_supervisor *self)
{
    struct run_job *job = &self->job;
    struct arrival_facts facts = gather_facts(self);
    if (self->watch.state != WATCH_FOLLOWING || !arrival_is_open(job))
        return NEVER;
    int64_t again_ms;
    struct note_draft note = arrival_review(job, facts, clock_now_ms(), &again_ms);
    tell_note(self, &note);
    bool has_new_answer = task_status_take_result(&self->task_status) == TASK_QUERY_ANSWERED;
    if (job->arrival.welcome && has_new_answer && self->task_status.own_is_drained)
        task_status_withdraw(&self->task_status);
    return earlier(again_ms, clock_now_ms() + loop_status_pause_ms(self));
}

/* A private cluster may have no quorum yet, or be in an election. */
static void try_to_open_watch(struct run_supervisor *self)
{
    if (self->watch.state != WATCH_CLOSED ||
        task_status_take_result(&self->task_status) != TASK_QUERY_ANSWERED)
        return;
    if (watch_open(&self->watch).code != CODE_OK)
        watch_close(&self->watch);
}

static bool a_task_has_given_up(const struct run_supervisor *self)
{
    return self->job.arrival.state == ARRIVAL_GATHERING && self->task_status.gone_by_failure;
}

static bool may_wait(const struct run_supervisor *self)
{
    const struct run_job *job = &self->job;
    return arrival_is_open(job) && !job->stop_signal && !job->daemon_lost && loop_guard_is_alive(self) &&
           !a_task_has_given_up(self);
}

static void await_part(struct run_supervisor *self)
{
    int64_t deadline_ms = clock_now_ms() + self->job.launch->start_timeout_ms;
    int64_t notice_ms = clock_now_ms() + START_NOTICE_MS;
    while (may_wait(self)) {
        try_to_open_watch(self);
        int64_t again_ms = self->watch.state == WATCH_FOLLOWING ? review(self) : NEVER;
        if (!may_wait(self) || clock_now_ms() >= deadline_ms)
            return;
        if (clock_now_ms() >= notice_ms) {
            report_notice(&self->report, "waiting for %s", describe_awaited(self).text);
            notice_ms = NEVER;
        }
        if (is_private(self))
            again_ms = earlier(again_ms, task_status_tick(&self->task_status));
        loop_run_once(self, earlier(again_ms, earlier(deadline_ms, notice_ms)));
    }
}

static struct job_outcome explain_no_part(struct run_supervisor *self)
{
    struct run_job *job = &self->job;
    struct task_status *status = &self->task_status;
    if (job->arrival.state == ARRIVAL_TOO_LATE) {
        /* This may be a script's next job, which must not pass for done. */
        if (status->own_stage == TASK_INFORMED && job_code_is_outcome(status->own_code))
            return make_outcome(CODE_NO_DAEMON,
                                text_format("there is no job: the last of this name is over, and its daemons "
                                            "are still ending. Give each of a script's jobs its own --name"));
        report_notice(&self->report, "the job was over before this task had come back to it");
        status->keeps_earlier_outcome = status->own_stage != TASK_RUNNING;
        self->is_seated = true;
        return arrival_late_outcome(job, status->keeps_earlier_outcome);
    }
    if (job->arrival.state == ARRIVAL_REFUSED)
        return watch_name_is_taken(&self->watch);
    if (!job->stop_signal && !a_task_has_given_up(self))
        return explain_timeout(self);

    self->is_seated =
        job->arrival.state == ARRIVAL_GATHERING && status->arrived >= job->launch->task_map.tasks;
    if (job->stop_signal)
        return job_outcome_of(job);
    job->forming_failed_elsewhere = true;
    return make_outcome(CODE_FAILED, status->gone_reason);
}

/* No founder starts before the note is stored, since an election can swallow one. */
static void tell_start(struct run_supervisor *self)
{
    struct run_job *job = &self->job;
    struct note_draft note = arrival_note_of_start(job);
    for (int tries = 0; note.kind && tries < START_NOTE_TRIES_MAX; tries++) {
        tell_note(self, &note);
        int64_t deadline_ms = clock_now_ms() + START_NOTE_PAUSE_MS;
        do {
            if (job->start_is_stored || job->past.notes_are_refused || job->stop_signal ||
                !loop_may_wait(self))
                return;
            loop_run_once(self, deadline_ms);
        } while (clock_now_ms() < deadline_ms);
    }
}

bool arriving_find_part(struct run_supervisor *self, struct job_outcome *outcome)
{
    struct run_job *job = &self->job;
    uint64_t claimant;
    if (getrandom(&claimant, sizeof claimant, 0) != sizeof claimant) {
        *outcome = make_outcome(CODE_FAILED, text_format("cannot get a random number: %m"));
        return false;
    }
    arrival_begin(job, claimant | 1);
    *outcome = is_private(self) ? OUTCOME_OK : watch_open(&self->watch);
    if (outcome->code != CODE_OK)
        return false;

    await_part(self);
    bool has_part = job->arrival.state == ARRIVAL_FOUNDS || job->arrival.state == ARRIVAL_RETURNED;
    if (!has_part) {
        *outcome = explain_no_part(self);
        return false;
    }
    self->is_seated = true;
    tell_start(self);
    if (job->stop_signal) {
        *outcome = job_outcome_of(job);
        return false;
    }
    result_mark_present(job->launch);
    presence_set(&job->launch->presence, job->launch->task_map.tasks);
    if (job->arrival.state == ARRIVAL_RETURNED)
        loop_start_again(self);
    return true;
}

void arriving_leave(struct run_supervisor *self, int code)
{
    const struct run_job *job = &self->job;
    if (!self->is_seated || !loop_guard_is_alive(self))
        return;
    struct note_draft note = arrival_note_of_end(job, code);
    tell_note(self, &note);
    if (job_end_is_known(job, code))
        presence_clear(&job->launch->presence);
}
