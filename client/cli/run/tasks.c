#include "client/cli/run/tasks.h"

#include "client/cli/clock.h"
#include "client/cli/command.h"
#include "proto/text.h"

enum {
    START_NOTICE_MS = 10000,
    SIGN_OFFS_MAX = 5,
    LAST_REPORT_MS = 1000, /* for it to tell the other nodes, in a task that must end at once */
};

static bool may_wait_for_others(const struct supervisor *self)
{
    return self->guard_fd >= 0 && !self->job.daemon_lost && clock_now_ms() < job_patience_ms(&self->job);
}

void tasks_await_group(struct supervisor *self)
{
    const struct job *job = &self->job;
    if (self->guard_fd >= 0)
        watch_catch_up(&self->watch);
    while (job->group != GROUP_OVER && (job->group == GROUP_FORMED || watch_is_waiting(&self->watch)) &&
           may_wait_for_others(self))
        loop_serve(self, job_patience_ms(job));
    int64_t deadline_ms = clock_now_ms() + LAST_REPORT_MS;
    while (job_is_counted_on(job) && !job->daemon_lost && clock_now_ms() < deadline_ms)
        loop_serve(self, deadline_ms);
}

int64_t tasks_check(struct supervisor *self)
{
    struct roll_call *roll = &self->roll;
    if (!plan_has_own_cluster(self->job.plan) || self->job.group != GROUP_UNFORMED ||
        self->job.stop != STOP_NONE || self->job.daemon_lost)
        return NEVER;
    if (roll->latest == ROLL_ANSWERED && *roll->departure.text) {
        roll->latest = ROLL_UNCALLED;
        /* A program that never joins may well finish one node at a time. */
        const Rg__GroupStatus *group = watch_status(&self->watch);
        bool founders_wait = group && group->state == RG__GROUP_STATUS__STATE__FORMING;
        watch_catch_up(&self->watch);
        if ((founders_wait || roll->departure_is_failure) && !watch_is_waiting(&self->watch))
            loop_obey(self, job_note_desertion(&self->job, roll->departure.text, clock_now_ms()));
    }
    return roll_call_tend(roll);
}

static struct phrase phrase_absence(const struct supervisor *self)
{
    const struct layout *layout = &self->job.plan->layout;
    if (self->roll.arrived > 0)
        return self->roll.missing;
    struct seat voters[JOB_VOTERS_MAX];
    struct phrase names = {0};
    for (uint32_t i = 0, count = layout_voters(layout, voters); i < count; i++)
        names = phrase_format("%s%s%s", names.text, i ? ", " : "",
                              layout_voter_address(layout, voters[i], self->job.plan->port).text);
    const char *warning = self->report.daemon_warning.text;
    return phrase_format("the voters at %s%s", names.text,
                         *warning ? phrase_format(" (%s)", warning).text : "");
}

static struct verdict explain_absence(const struct supervisor *self)
{
    const struct plan *plan = self->job.plan;
    return (struct verdict){
        CODE_NO_DAEMON,
        phrase_format(
            "waited %s in vain for %s. Every node must run this with the same hosts, sizes, name and port, "
            "and have the same secret in %s",
            duration_format(plan->start_timeout_ms).text, phrase_absence(self).text, plan->secret_source)};
}

struct verdict tasks_gather(struct supervisor *self)
{
    const struct job *job = &self->job;
    int64_t deadline_ms = clock_now_ms() + job->plan->start_timeout_ms,
            notice_ms = clock_now_ms() + START_NOTICE_MS;
    while (self->roll.arrived < job->plan->layout.tasks) {
        if (job->stop_signal)
            return job_verdict(job);
        if (clock_now_ms() >= deadline_ms || self->guard_fd < 0 || job->daemon_lost)
            return explain_absence(self);
        if (clock_now_ms() >= notice_ms) {
            report_notice(&self->report, phrase_format("waiting for %s", phrase_absence(self).text).text);
            notice_ms = NEVER;
        }
        loop_serve(self, earlier(roll_call_tend(&self->roll), earlier(deadline_ms, notice_ms)));
    }
    return job->stop_signal ? job_verdict(job) : (struct verdict){.code = CODE_OK};
}

void tasks_take_leave(struct supervisor *self, const struct verdict *verdict)
{
    struct roll_call *roll = &self->roll;
    const struct plan *plan = self->job.plan;
    if (!plan_has_own_cluster(plan) || roll->arrived < plan->layout.tasks || self->guard_fd < 0 ||
        self->job.daemon_lost)
        return;
    roll_call_sign_off(roll, verdict);
    if (!layout_is_voter(&plan->layout))
        return;
    roll->latest = ROLL_UNCALLED;
    for (int sign_offs = 1; roll->latest != ROLL_UNANSWERED && may_wait_for_others(self);) {
        if (roll->latest == ROLL_ANSWERED && roll->present == 0)
            break;
        if (roll->latest == ROLL_ANSWERED && !roll->signed_off) {
            if (sign_offs++ == SIGN_OFFS_MAX)
                return;
            roll_call_sign_off(roll, verdict);
            roll->latest = ROLL_UNCALLED;
        }
        loop_serve(self, earlier(roll_call_tend(roll), job_patience_ms(&self->job)));
    }
    /* The other voters must see the same before the quorum goes, or they wait for their query to fail. */
    int64_t deadline_ms = clock_now_ms() + 3 * roll_call_pause_ms(plan);
    while (roll->present == 0 && clock_now_ms() < deadline_ms && may_wait_for_others(self))
        loop_serve(self, deadline_ms);
}
