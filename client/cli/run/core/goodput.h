/* Adds up what a job's failures cost it, over all its starts, from the events of its groups. */
#ifndef CLIENT_CLI_RUN_CORE_GOODPUT_H
#define CLIENT_CLI_RUN_CORE_GOODPUT_H

#include <stdbool.h>
#include <stdint.h>

#include "view.pb-c.h"

struct job_goodput {
    int64_t first_us, last_us; /* since 1970: of the events that were seen. 0 before the first */
    uint32_t failures;
    uint64_t lost_us;        /* to failures and to planned changes */
    uint64_t planned_us;     /* the latter alone */
    bool failure_is_counted; /* the one whose lost time is still running */
};

/* is_stopping: a signal has asked the job to stop, so members that die from now on have not failed. */
void goodput_note_event(struct job_goodput *goodput, const Rg__Event *event, bool is_stopping);

/* False if no group has formed. */
bool goodput_is_known(const struct job_goodput *goodput);

uint64_t goodput_elapsed_us(const struct job_goodput *goodput);

/* The share of that time that was not lost, from 0 to 1. */
double goodput_share(const struct job_goodput *goodput);

#endif
