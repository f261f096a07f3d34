/* Where the tasks of one job wait for each other: until the group is over, and until each knows how all have
 * ended. arriving.h has the wait before any member starts. */
#ifndef CLIENT_CLI_RUN_SUPERVISOR_TASK_BARRIERS_H
#define CLIENT_CLI_RUN_SUPERVISOR_TASK_BARRIERS_H

#include <stdbool.h>
#include <stdint.h>

#include "client/cli/run/core/job.h"
#include "client/cli/run/supervisor/loop.h"

/* Looks for tasks that are gone before the group has formed. Without this the founders would wait out their
 * join timeout. Returns when to call it again. */
int64_t tasks_check_for_gone(struct run_supervisor *self);

/* The same for a task that has started no member yet: it only looks, and leaves the rest to that function.
 * Lowers *again_ms to when it is to be called again. */
bool tasks_seem_gone(struct run_supervisor *self, int64_t *again_ms);

/* For when this task's members are gone: its outcome is the group's, so it waits for that. Returns false as
 * soon as a member of this task may need a replacement, since its exclusion can come after its exit. */
bool tasks_await_group(struct run_supervisor *self);

/* Returns the whole job's outcome, given this task's. A member can still fail after it has left the group, so
 * a task succeeds only once every other has ended or is lost. A voter stays until all have seen that. With
 * system daemons the tasks cannot tell each other, and each returns its own. */
struct job_outcome tasks_exchange_outcomes(struct run_supervisor *self, struct job_outcome own);

#endif
