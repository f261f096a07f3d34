/* torchrun takes each option from a variable too, as --nnodes from PET_NNODES. Kubernetes' operators set
 * those. */
#ifndef CLIENT_CLI_RUN_CONFIG_TORCHRUN_VARIABLES_H
#define CLIENT_CLI_RUN_CONFIG_TORCHRUN_VARIABLES_H

#include <stdbool.h>

#include "client/cli/arguments.h"

/* Fills in the options that the command line lacks. A line with -n or --hosts is not torchrun's, and takes
 * none. Prints what is wrong. */
bool torchrun_take_variables(struct cli_arguments *arguments);

#endif
