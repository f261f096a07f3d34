/* Gets the facts that show a doomed group, and asks the daemon to fail it. */
#include "client/cli/run/supervisor/doom.h"

#include "client/cli/clock.h"
#include "client/cli/run/core/shortage.h"
#include "client/cli/run/supervisor/telling.h"
#include "proto/envelope.h"

/* The daemon does nothing if the group has got past that step meanwhile. */
static void check_deaths(struct run_supervisor *self)
{
    const struct repeated_deaths *deaths = &self->job.past.deaths;
    const struct deadly_step *deadly = deaths_find_fatal(deaths);
    if (!deadly || !job_is_going_on(&self->job) || deaths->changes == self->reported_death_changes)
        return;
    self->reported_death_changes = deaths->changes;
    struct fixed_text reason = deaths_describe(deadly);
    tell_failure(self,
                 *MESSAGE(FailGroup, fail_group, .reason = reason.text,
                          .condition_case = RG__FAIL_GROUP__CONDITION_AT_STEP, .at_step = deadly->step));
}

static uint32_t count_own_spares(const struct run_supervisor *self, const Rg__GroupStatus *group)
{
    uint32_t count = 0;
    for (size_t i = 0; i < group->n_spares; i++)
        if (watch_find_process(&self->watch, group->spares[i]))
            count++;
    return count;
}

static void review_shortage(struct run_supervisor *self)
{
    const Rg__GroupStatus *group = watch_status(&self->watch);
    if (!group)
        return;
    struct shortage_action action = shortage_review(&self->job, group, count_own_spares(self, group),
                                                    self->task_status.is_away, clock_now_ms());
    if (*action.notice.text)
        report_notice(&self->report, "%s", action.notice.text);
    if (!action.note.kind && !*action.failure.text)
        return;

    /* The status may have shown a loss that this task had yet to hear of, and that it will make up for. */
    uint32_t loss_epoch = self->job.loss.epoch;
    watch_catch_up(&self->watch);
    if (self->job.loss.epoch != loss_epoch)
        return;
    tell_note(self, &action.note);
    if (*action.failure.text)
        tell_failure(self, *MESSAGE(FailGroup, fail_group, .reason = action.failure.text,
                                    .condition_case = RG__FAIL_GROUP__CONDITION_WAITING_IN_EPOCH,
                                    .waiting_in_epoch = action.epoch));
}

/* Neither the start of a wait nor the arrival of a spare is an event, so this polls. */
static int64_t check_shortage(struct run_supervisor *self)
{
    if (!shortage_needs_check(&self->job) || watch_is_in_outage(&self->watch))
        return NEVER;
    if (clock_now_ms() < self->shortage_check_ms)
        return self->shortage_check_ms;
    if (run_config_is_multi_task(self->job.launch))
        task_status_tick(&self->task_status); /* the next review has the answer */
    review_shortage(self);
    self->shortage_check_ms = clock_now_ms() + loop_status_pause_ms(self);
    return clock_now_ms(); /* for whatever events it has caught up with */
}

int64_t doom_tick(struct run_supervisor *self)
{
    int64_t again_ms = tell_news(self);
    check_deaths(self);
    return earlier(again_ms, check_shortage(self));
}
