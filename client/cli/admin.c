/* Finds the admin socket, and turns the answer to a command into an exit code. */
#include "client/cli/admin.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/errors.h"
#include "client/cli/exit_code.h"
#include "client/cli/owner.h"

void admin_socket_path(const struct cli_arguments *arguments, char path[PATH_MAX])
{
    const char *socket = channel_path(arguments->values[OPTION_SOCKET]);
    const char *dot = strrchr(socket, '.');
    bool is_admin_socket = dot && strcmp(dot, ADMIN_SUFFIX) == 0 && access(socket, F_OK) == 0;
    if (is_admin_socket)
        snprintf(path, PATH_MAX, "%s", socket);
    else
        channel_admin_path(socket, path);
}

bool querier_open_to_show(struct querier *querier, const struct cli_arguments *arguments)
{
    static char admin_path[PATH_MAX]; /* it must outlive the querier */
    admin_socket_path(arguments, admin_path);
    *querier = (struct querier){.channel.fd = -1, .path = admin_path, .scope = SCOPE_ALL_USERS};
    if (querier_reopen(querier)) {
        owner_expect_others();
    } else {
        querier->path = channel_path(arguments->values[OPTION_SOCKET]);
        querier->scope = SCOPE_OWN_USER;
        if (!querier_reopen(querier))
            return false;
    }
    return querier_await_welcome(querier);
}

int send_command(const char *path, Rg__Query *command, int64_t timeout_ms, const char *if_unanswered)
{
    struct querier querier;
    int code = CODE_OK;
    bool connected = querier_open(&querier, path);
    if (!connected || !query_command(&querier, command, timeout_ms)) {
        print_error("%s", querier.error);
        if (connected && querier.failure == FAILURE_TEMPORARY)
            print_notice("%s", if_unanswered);
        code = querier.failure == FAILURE_OF_REQUEST ? CODE_FAILED : CODE_NO_DAEMON;
    }
    querier_close(&querier);
    return code;
}

int send_admin_command(const struct cli_arguments *arguments, Rg__Query *command, int64_t timeout_ms,
                       const char *if_unanswered)
{
    char path[PATH_MAX];
    admin_socket_path(arguments, path);
    if (access(path, W_OK) != 0 && errno == EACCES) {
        print_error("only root and the daemon's own user may use its admin socket, %s", path);
        return CODE_NO_DAEMON;
    }
    return send_command(path, command, timeout_ms, if_unanswered);
}
