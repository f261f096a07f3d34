/* Fills a report's history, whose events, group and since_us the caller has set. Each returns an exit code,
 * after printing any error. */
#ifndef CLIENT_CLI_COMMANDS_REPORT_SOURCES_H
#define CLIENT_CLI_COMMANDS_REPORT_SOURCES_H

#include "client/cli/arguments.h"
#include "client/cli/commands/report/core/history.h"

int history_read_daemon(struct report_history *history, const struct cli_arguments *arguments);

/* The file holds what 'regroup events --json' or 'regroup run --json' printed, or several such outputs. */
int history_read_file(struct report_history *history, const char *path);

#endif
