/* The commands of 'regroup'. Each returns its exit code. */
#ifndef CLIENT_CLI_COMMAND_H
#define CLIENT_CLI_COMMAND_H

#include <stdint.h>

#include "client/cli/arguments.h"

enum { TAKES_PROGRAM = -1 };

struct cli_command {
    const char *name;
    const char *usage;   /* what follows the name. Completion reads the operands from it */
    const char *summary; /* for the help */
    int operands;        /* the most that it takes, or TAKES_PROGRAM */
    uint64_t options;    /* an OPTION_BIT for each that it takes */
    int (*execute)(const struct cli_arguments *arguments);
};

int run_command(const struct cli_arguments *arguments);
int status_command(const struct cli_arguments *arguments);
int events_command(const struct cli_arguments *arguments);
int why_command(const struct cli_arguments *arguments);
int report_command(const struct cli_arguments *arguments);
int nodes_command(const struct cli_arguments *arguments);
int settings_command(const struct cli_arguments *arguments);
int keygen_command(const struct cli_arguments *arguments);
int voter_command(const struct cli_arguments *arguments);
int gpu_command(const struct cli_arguments *arguments);
int evict_command(const struct cli_arguments *arguments);
int drain_command(const struct cli_arguments *arguments);
int undrain_command(const struct cli_arguments *arguments);
int doctor_command(const struct cli_arguments *arguments);

#endif
