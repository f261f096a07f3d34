/* The process at the other end of a client's socket: who it is, and when it dies. */
#ifndef DAEMON_IO_CLIENT_PROCESS_H
#define DAEMON_IO_CLIENT_PROCESS_H

#include <stdbool.h>

#include <uv.h>

struct process {
    uint32_t uid, pid;
    int pidfd; /* -1 where the kernel has none to give */
    uv_poll_t *poll;
    void (*exited)(void *context);
    void *context;
};

/* Asks the kernel. Sets errno on failure. */
bool process_identify(struct process *process, int socket_fd);

/* exited comes only after the kernel has torn down the process's memory, and never without a pidfd. */
void process_watch(struct process *process, uv_loop_t *loop, void (*exited)(void *context), void *context);

/* A pid of 0 is one that this daemon cannot see. */
bool process_may_exist(uint32_t pid);

/* Of its main thread: the kernel's letter, or 0. */
char process_state(uint32_t pid);

void process_kill(const struct process *process);
void process_release(struct process *process);

#endif
