/* The configuration of a start that does without some of the job's tasks. No I/O. */
#ifndef CLIENT_CLI_RUN_CORE_REMAINING_TASKS_H
#define CLIENT_CLI_RUN_CORE_REMAINING_TASKS_H

#include "client/cli/run/config/run_config.h"
#include "client/cli/run/core/roster.h"

/* As if only the tasks whose seats are not empty had been launched, of which this one must be one. They keep
 * their order and their share of the members. Returns NULL if no seat is empty. The result borrows from the
 * launch. */
struct run_config *remaining_config_create(const struct run_config *launch, const struct task_roster *roster);

/* NULL is allowed. */
void remaining_config_free(struct run_config *config);

#endif
