/* Sends the queries that change something. Those that change the cluster go through the daemon's admin
 * socket, as do those by which an admin looks at every user's groups. */
#ifndef CLIENT_CLI_ADMIN_H
#define CLIENT_CLI_ADMIN_H

#include <limits.h>
#include <stdint.h>

#include "client.pb-c.h"
#include "client/cli/arguments.h"
#include "client/cli/query.h"

/* Returns the exit code, after printing an error. If the query was sent but not answered it may still take
 * effect, and if_unanswered is printed too. */
int send_command(const char *path, Rg__Query *command, int64_t timeout_ms, const char *if_unanswered);

/* The admin socket that belongs to --socket. */
void admin_socket_path(const struct cli_arguments *arguments, char path[PATH_MAX]);

/* send_command, on the admin socket. */
int send_admin_command(const struct cli_arguments *arguments, Rg__Query *command, int64_t timeout_ms,
                       const char *if_unanswered);

/* querier_open for a command that shows groups to a person. Whoever can open the admin socket is shown every
 * user's. A process may have one such querier. */
bool querier_open_to_show(struct querier *querier, const struct cli_arguments *arguments);

#endif
