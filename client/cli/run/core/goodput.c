#include "client/cli/run/core/goodput.h"

#include <sys/param.h>

#include "proto/lost_time.h"

/* The members of a lost node, and those that die before the group has taken another step, are one failure. */
static void count_failure(struct job_goodput *goodput)
{
    if (!goodput->failure_is_counted)
        goodput->failures++;
    goodput->failure_is_counted = true;
}

static void add_lost_time(struct job_goodput *goodput, const Rg__LostTime *lost)
{
    if (!lost->is_planned && !lost->is_restart)
        count_failure(goodput);
    goodput->failure_is_counted = false;
    if (lost->is_planned)
        goodput->planned_us += lost_time_total_us(lost);
    goodput->lost_us += lost_time_total_us(lost);
}

void goodput_note_event(struct job_goodput *goodput, const Rg__Event *event, bool is_stopping)
{
    bool is_of_a_formed_group = event->kind != RG__EVENT__KIND__TASK && event->epoch > 0;
    if (!is_of_a_formed_group)
        return;
    if (!goodput->first_us)
        goodput->first_us = event->time_us;
    goodput->last_us = MAX(goodput->last_us, event->time_us);
    if (is_stopping && !goodput->failure_is_counted)
        return;
    if (event->kind == RG__EVENT__KIND__EXCLUDED)
        count_failure(goodput);
    if (event->lost_time)
        add_lost_time(goodput, event->lost_time);
}

bool goodput_is_known(const struct job_goodput *goodput)
{
    return goodput->first_us != 0;
}

/* A task that has come back may hear of lost time that began before its first event. */
uint64_t goodput_elapsed_us(const struct job_goodput *goodput)
{
    return MAX((uint64_t)goodput->last_us - (uint64_t)goodput->first_us, goodput->lost_us);
}

double goodput_share(const struct job_goodput *goodput)
{
    if (goodput->lost_us == 0)
        return 1;
    return 1 - (double)goodput->lost_us / (double)goodput_elapsed_us(goodput);
}
