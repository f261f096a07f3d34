/* Finds out from the options and the environment which other tasks were started with this one. */
#ifndef CLIENT_CLI_RUN_CONFIG_TASK_DISCOVERY_H
#define CLIENT_CLI_RUN_CONFIG_TASK_DISCOVERY_H

#include <stdbool.h>

#include "client/cli/arguments.h"
#include "client/cli/run/config/task_map.h"
#include "client/cli/run/config/torchrun_options.h"

/* Refuses, with an error on stderr, whatever could end in a separate job for each task. Free the map either
 * way. */
bool discover_tasks(const struct cli_arguments *arguments, const struct torchrun_options *torchrun,
                    struct task_map *map);

/* How many tasks srun has started together with this one, and which of them this is. 0 outside srun. */
uint32_t discover_slurm_tasks(uint32_t *own);

#endif
