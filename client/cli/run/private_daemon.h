/* A regroupd for one job, in a folder that only its user can enter. */
#ifndef CLIENT_CLI_RUN_PRIVATE_DAEMON_H
#define CLIENT_CLI_RUN_PRIVATE_DAEMON_H

#include "client/cli/run/lines.h"

enum { DAEMON_START_MS = 30000, DAEMON_STOP_MS = 3000, DAEMON_RESTARTS_MAX = 5 };

struct private_daemon {
    pid_t pid; /* 0 unless started and not yet reaped */
    struct lines log;
    int restarts;
};

/* Sets the plan's folder and socket. Complains of a failure. */
bool private_daemon_make_folder(struct plan *plan);

/* Does nothing if there is none. */
void private_daemon_remove_folder(const struct plan *plan);

/* Waits until it listens, DAEMON_START_MS at most. Call private_daemon_stop whatever the outcome. */
struct verdict private_daemon_start(struct private_daemon *daemon, struct report *report);

/* Call it once the daemon has been reaped. False if no other follows. */
bool private_daemon_restart(struct private_daemon *daemon, struct report *report, int wait_status);

/* Asks it to exit, and kills it after DAEMON_STOP_MS. Does nothing if there is none. */
void private_daemon_stop(struct private_daemon *daemon, struct report *report);

#endif
