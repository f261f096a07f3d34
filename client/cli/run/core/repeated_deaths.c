/* Counts the deaths and crashes at each step that the group has yet to get past. */
#include "client/cli/run/core/repeated_deaths.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#include "client/cli/exit_code.h"

static void drop_steps_before(struct repeated_deaths *deaths, uint64_t step)
{
    while (deaths->count > 0 && deaths->steps[deaths->count - 1].step < step)
        deaths->count--;
}

static struct deadly_step *find_step(struct repeated_deaths *deaths, uint64_t step)
{
    for (uint32_t i = 0; i < deaths->count; i++)
        if (deaths->steps[i].step == step)
            return &deaths->steps[i];
    return NULL;
}

/* For the lowest step so far. At the bound it takes the place of the next lowest. */
static struct deadly_step *add_step(struct repeated_deaths *deaths, uint64_t step)
{
    if (deaths->count < DEADLY_STEPS_KEPT)
        deaths->count++;
    struct deadly_step *deadly = &deaths->steps[deaths->count - 1];
    *deadly = (struct deadly_step){.step = step};
    return deadly;
}

static bool is_crash_by_rule(const Rg__Event *event)
{
    return event->rule == RG__RULE__RULE_GAVE_UP || event->rule == RG__RULE__RULE_HUNG;
}

static bool counts(const Rg__Event *event)
{
    bool is_death = event->rule == RG__RULE__RULE_DIED || is_crash_by_rule(event);
    return event->kind == RG__EVENT__KIND__EXCLUDED && event->member && event->was_at_work && is_death;
}

bool deaths_need_exit(const Rg__Event *event)
{
    return counts(event) && !is_crash_by_rule(event);
}

struct fixed_text deaths_describe_exclusion(const Rg__Event *event)
{
    if (event->rule == RG__RULE__RULE_GAVE_UP)
        return text_format("%s", event->detail);
    const char *fate = event->kind == RG__EVENT__KIND__REMOVED ? "removed" : "excluded";
    return text_format("member %" PRIu32 " was %s: %s", event->member->id, fate, event->detail);
}

void deaths_note_event(struct repeated_deaths *deaths, const Rg__Event *event)
{
    drop_steps_before(deaths, event->step);
    if (!counts(event))
        return;
    struct deadly_step *deadly = find_step(deaths, event->step);
    if (!deadly)
        deadly = add_step(deaths, event->step);

    if (deadly->deaths == 0 || event->time_us >= deadly->death_us + DEATH_SPACING_MS * INT64_C(1000)) {
        deadly->deaths++;
        deadly->death_us = event->time_us;
        deaths->changes++;
    }
    if (is_crash_by_rule(event))
        deaths_note_crash(deaths, event->step, event->epoch, deaths_describe_exclusion(event).text);
    else if (deadly->crashes == 0)
        deadly->cause = deaths_describe_exclusion(event);
}

static bool is_sent_from_outside(int number)
{
    return number == SIGKILL || number == SIGTERM || number == SIGINT || number == SIGHUP ||
           number == SIGQUIT;
}

bool deaths_exit_is_crash(int wait_status)
{
    if (WIFSIGNALED(wait_status))
        return !is_sent_from_outside(WTERMSIG(wait_status));
    /* A wrapper script passes its program's signal on as a code, or hides it behind 0. */
    int code = WEXITSTATUS(wait_status);
    return code != 0 && !is_sent_from_outside(code - CODE_SIGNAL_BASE);
}

void deaths_note_crash(struct repeated_deaths *deaths, uint64_t step, uint32_t epoch, const char *cause)
{
    struct deadly_step *deadly = find_step(deaths, step);
    if (!deadly)
        return;
    /* Processes take their time to exit, so the crashes come in any order. */
    for (uint32_t i = 0; i < deadly->crashes; i++)
        if (deadly->crash_epochs[i] == epoch)
            return;
    if (deadly->crashes < STEP_CRASHES_MAX)
        deadly->crash_epochs[deadly->crashes++] = epoch;
    deadly->cause = text_format("%s", cause);
    deaths->changes++;
}

void deaths_forget_kills(struct repeated_deaths *deaths)
{
    for (uint32_t i = 0; i < deaths->count; i++)
        deaths->steps[i].deaths = deaths->steps[i].crashes;
}

void deaths_note_restart(struct repeated_deaths *deaths)
{
    for (uint32_t i = 0; i < deaths->count; i++)
        memset(deaths->steps[i].crash_epochs, 0, sizeof deaths->steps[i].crash_epochs);
}

const struct deadly_step *deaths_find_fatal(const struct repeated_deaths *deaths)
{
    for (uint32_t i = 0; i < deaths->count; i++)
        if (deaths->steps[i].crashes >= STEP_CRASHES_MAX || deaths->steps[i].deaths >= STEP_DEATHS_MAX)
            return &deaths->steps[i];
    return NULL;
}

struct fixed_text deaths_describe(const struct deadly_step *deadly)
{
    if (deadly->crashes >= STEP_CRASHES_MAX)
        return text_format("members have crashed %" PRIu32 " times at step %" PRIu64 "; the last time, %s",
                           deadly->crashes, deadly->step, deadly->cause.text);
    return text_format("members have died %" PRIu32 " times at step %" PRIu64
                       ", perhaps for want of memory; %s",
                       deadly->deaths, deadly->step, deadly->cause.text);
}
