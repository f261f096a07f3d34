/* Starting children, and making sure that none stays. */
#ifndef CLIENT_CLI_RUN_PROCESS_PROCESS_H
#define CLIENT_CLI_RUN_PROCESS_PROCESS_H

#include <stdbool.h>
#include <sys/resource.h>
#include <sys/types.h>

struct process_options {
    char *const *command;   /* its first word is looked up on PATH */
    char *const *variables; /* each NAME=VALUE, over the caller's, and then NULL; or NULL */
    int stdout_fd, stderr_fd;
    bool keeps_stdin;                /* or else it reads /dev/null */
    int inherited_fd;                /* a further descriptor for the child, or -1 */
    bool own_session;                /* and so its own process group, whose number is its pid */
    bool blocks_job_signals;         /* it starts with SIGTERM, SIGUSR1 and SIGUSR2 blocked */
    const struct rlimit *open_files; /* NULL: the caller's limit */
};

/* Returns once the program runs, or -1 with errno set. It dies with the caller. */
pid_t process_start(const struct process_options *options);

/* True also for one that has exited, until it is reaped. */
bool process_is_child(pid_t pid);

/* Kills a process group, apart from the helpers that remove its shared memory once the rest has died. The
 * leader must be a child that has not been reaped, so that the number is still this group's. */
void process_kill_group(pid_t leader);

/* Kills and reaps the caller's children that are outside its own session. In a subreaper their children
 * become its own, and follow. The helpers that remove shared memory get a few seconds to end by themselves.
 * False if some process is still there after KILL_WAIT_MS. */
bool process_kill_descendants(void);

#endif
