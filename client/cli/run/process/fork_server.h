/* The supervisor's side of the fork server, a Python that imports PyTorch once for all of a task's processes.
 * The import takes seconds, for which a group would wait after each failure. A fork takes milliseconds.
 *
 * The server, whose code is in fork_server/, is only a faster way to the same process. Whenever it is not
 * there, or declines, or fails, the caller starts the member's command as usual.
 *
 * They talk in packets. The server's first is "ready REASON" or "no REASON", where the reason, if there is
 * one, says why it has not imported all. A request is one byte with four descriptors: the member's stdout and
 * stderr, a file with its variables, and a socket for the answer, which is "pid NUMBER" or "no REASON". */
#ifndef CLIENT_CLI_RUN_PROCESS_FORK_SERVER_H
#define CLIENT_CLI_RUN_PROCESS_FORK_SERVER_H

#include <stdint.h>
#include <sys/resource.h>
#include <sys/types.h>

#include "client/cli/output/fixed_text.h"
#include "client/cli/run/core/job.h"

enum fork_server_state { FORK_SERVER_ABSENT, FORK_SERVER_IMPORTING, FORK_SERVER_READY };

/* All zero is one that is absent. */
struct fork_server {
    enum fork_server_state state;
    pid_t pid;                /* 0 once it has been reaped */
    int socket_fd;            /* this and the next are open unless it is absent */
    int output_fd;            /* of a pipe that takes what Python prints before the server runs */
    int64_t deadline_ms;      /* for its imports */
    struct fixed_text reason; /* why a new process has imports of its own to make; may be empty */
};

/* Does nothing unless the job wants one. The limit is that of the members. */
void fork_server_start(struct fork_server *server, const struct run_job *job,
                       const struct rlimit *open_files);

/* Readable once fork_server_read has something to do; or -1. */
int fork_server_fd(const struct fork_server *server);
void fork_server_read(struct fork_server *server);

/* As process_start does for a member, with the caller's present variables. -1 if the caller is to do that. */
pid_t fork_server_fork(struct fork_server *server, int stdout_fd, int stderr_fd);

/* Call it for each child that has been reaped. */
void fork_server_note_exit(struct fork_server *server, pid_t pid, int wait_status);

/* Kills it, if it is there. Members go on. */
void fork_server_stop(struct fork_server *server, struct fixed_text reason);

#endif
