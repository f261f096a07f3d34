/* 'regroup run' is two processes, so that either cleans up when the other is killed.
 *
 * The guard is the one that the user started. It only takes signals and writes their numbers, a byte each,
 * to a socket. The supervisor, its child, does the work in a session of its own, out of reach of signals to
 * the user's process group. For the supervisor, the end of that socket is the guard's death.
 *
 * If both get SIGKILL, the members and the private daemon still die by PR_SET_PDEATHSIG. The members'
 * children and the private daemon's folder then stay. */
#ifndef CLIENT_CLI_RUN_PROCESS_GUARD_H
#define CLIENT_CLI_RUN_PROCESS_GUARD_H

#include <stdbool.h>
#include <sys/types.h>

/* For the waits before anything has been started or made: a signal that asks to stop ends the process at
 * once, even inside a lookup of a name. guard_block_signals ends that. */
void guard_exit_on_stop_signals(void);

/* Call it before the fork: both processes then take signals only when they ask for them. */
void guard_block_signals(void);

/* Returns the exit code once the supervisor, and all that it started, are gone. After a signal to stop
 * that is 0 only with may_outlast_signal, which is for a pod whose members finish while it is evicted. */
int guard_supervisor(pid_t supervisor, int signals_fd, int code_if_killed, bool may_outlast_signal);

#endif
