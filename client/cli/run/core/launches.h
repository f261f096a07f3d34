/* Whether a task beside shared daemons was lost in a launch whose group never formed. No I/O.
 *
 * A program that never joins causes no event. So each task says that it has BEGUN a launch, and that it is
 * DONE once it has seen the end. The launches under one name are numbered, which tells a task that comes back
 * from one that is merely the last of a new launch: there another task has begun a later one. */
#ifndef CLIENT_CLI_RUN_CORE_LAUNCHES_H
#define CLIENT_CLI_RUN_CORE_LAUNCHES_H

#include <stdbool.h>
#include <stdint.h>

#include "client.pb-c.h"

/* Zero it. */
struct launch_history {
    uint32_t latest;  /* that any task has begun */
    uint32_t own;     /* the latest that this task has begun */
    bool own_is_open; /* it is not done with that, and no group has formed, whose events would say more */
};

/* For each note of a task with this one's hosts and sizes. */
void launches_note(struct launch_history *history, const Rg__TaskNote *note, bool is_own);

bool launches_have_lost_task(const struct launch_history *history);

/* Whether another task has begun a launch that this one has not. */
bool launches_await_task(const struct launch_history *history);

/* Of the launch whose founders this task starts. is_under_way: another task has said that it runs. */
uint32_t launches_next_number(const struct launch_history *history, bool is_under_way);

#endif
