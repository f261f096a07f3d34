/* What a supervisor does only when the job has tasks on other nodes. */
#ifndef CLIENT_CLI_RUN_TASKS_H
#define CLIENT_CLI_RUN_TASKS_H

#include "client/cli/run/loop.h"

/* No member starts until the daemons of all tasks are in one cluster. */
struct verdict tasks_gather(struct supervisor *self);

/* Looks for tasks that are gone. Without this the founders would wait out their join timeout. Returns when
 * to call it again. */
int64_t tasks_check(struct supervisor *self);

/* This task's verdict is the group's. One that cannot wait for that still lets its daemon report the deaths,
 * or the others would wait out restart_grace. */
void tasks_await_group(struct supervisor *self);

/* A voter stays until every task has signed off or is lost, or the quorum is gone. An election can swallow
 * its own sign-off, and then every voter would wait for it for ever. */
void tasks_take_leave(struct supervisor *self, const struct verdict *verdict);

#endif
