/* Commands that change something. Those that change the cluster go through the daemon's admin socket. */
#ifndef CLIENT_CLI_ADMIN_H
#define CLIENT_CLI_ADMIN_H

#include <limits.h>
#include <stdint.h>

#include "client.pb-c.h"
#include "client/cli/arguments.h"

/* Returns the exit code, after complaining of a failure. If the command may have taken effect without an
 * answer, the user is also told the doubt. */
int command_ask(const char *path, Rg__Query *command, int64_t timeout_ms, const char *doubt);

void admin_socket_path(const struct arguments *arguments, char path[PATH_MAX]);

/* command_ask, on the admin socket. */
int admin_ask(const struct arguments *arguments, Rg__Query *command, int64_t timeout_ms, const char *doubt);

#endif
