/* Which members' output reaches the console, by torchrun's --local-ranks-filter, --redirects and --tee. */
#ifndef CLIENT_CLI_RUN_CONFIG_SHOWN_OUTPUT_H
#define CLIENT_CLI_RUN_CONFIG_SHOWN_OUTPUT_H

#include <stdbool.h>
#include <stdint.h>

#include "client/cli/arguments.h"

/* The options' values, checked. Each may be NULL. */
struct shown_output {
    const char *local_ranks; /* "0,1" */
    const char *redirects;   /* "3", or by local rank "0:1,1:2": 1 is stdout, 2 stderr, and 3 both */
    const char *tee;         /* likewise: shown although it is redirected */
};

/* Prints what is wrong. */
bool shown_output_parse(const struct cli_arguments *arguments, struct shown_output *shown);

/* The stream is STDOUT_FILENO or STDERR_FILENO. */
bool shown_output_has(const struct shown_output *shown, uint32_t local_rank, int stream);

#endif
