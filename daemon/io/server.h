#ifndef DAEMON_IO_SERVER_H
#define DAEMON_IO_SERVER_H

#include "daemon/config/config.h"

/* Serves until SIGTERM or SIGINT. SIGHUP renews config from source. Logs why, if it cannot start. ready_fd
 * may be -1. */
bool server_run(struct config *config, const struct config_source *source, int ready_fd);

#endif
