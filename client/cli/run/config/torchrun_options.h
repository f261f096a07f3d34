/* What torchrun's options ask for, checked against each other and against regroup's own. */
#ifndef CLIENT_CLI_RUN_CONFIG_TORCHRUN_OPTIONS_H
#define CLIENT_CLI_RUN_CONFIG_TORCHRUN_OPTIONS_H

#include <stdbool.h>
#include <stdint.h>

#include "client/cli/arguments.h"
#include "client/cli/run/config/hostlist.h"
#include "client/cli/run/config/meeting_options.h"
#include "client/cli/run/config/shown_output.h"

struct torchrun_options {
    bool is_used;                         /* the command line is torchrun's, and gets its defaults */
    uint32_t nodes_min, nodes_max;        /* 0 without --nnodes */
    uint32_t per_node;                    /* 0 without --nproc-per-node */
    const char *run_id;                   /* or NULL */
    const char *role;                     /* or NULL */
    char master_addr[HOST_BYTES_MAX + 1]; /* or empty */
    uint16_t master_port;                 /* or 0 */
    bool has_shutdown_timeout;
    uint32_t shutdown_timeout_s;
    struct shown_output shown;
    struct meeting_options meeting; /* only if nodes_max is above 1 */
};

/* Prints what is wrong, and a notice for each option whose effect the user would miss. */
bool torchrun_options_parse(const struct cli_arguments *arguments, struct torchrun_options *options);

/* Whether --nnodes is a range. */
static inline bool torchrun_is_elastic(const struct torchrun_options *options)
{
    return options->nodes_min < options->nodes_max;
}

#endif
