/* Everything here comes from the kernel, so a client cannot pose as another user or another process. */
#include "daemon/io/client/process.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/core/base.h"
#include "daemon/io/log.h"

#ifndef SO_PEERPIDFD
#define SO_PEERPIDFD 77 /* Linux 6.5 */
#endif
#ifndef SYS_pidfd_send_signal
#define SYS_pidfd_send_signal 424 /* Linux 5.1 */
#endif
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434 /* Linux 5.3 */
#endif

bool process_identify(struct client_process *process, int socket_fd)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (getsockopt(socket_fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0)
        return false;
    *process = (struct client_process){.uid = peer.uid, .pid = (uint32_t)peer.pid, .pidfd = -1};
    size = sizeof process->pidfd;
    /* The fallback is taken at once, before the pid has had time to be reused. */
    if (getsockopt(socket_fd, SOL_SOCKET, SO_PEERPIDFD, &process->pidfd, &size) != 0 && errno == ENOPROTOOPT)
        process->pidfd = (int)syscall(SYS_pidfd_open, peer.pid, 0);
    return true;
}

static void on_exit_seen(uv_poll_t *poll, int status, int events)
{
    struct client_process *process = poll->data;
    uv_poll_stop(poll);
    process->exited(process->context);
}

void process_watch(struct client_process *process, uv_loop_t *loop, void (*exited)(void *context),
                   void *context)
{
    if (process->pidfd < 0)
        return;
    uv_poll_t *poll = allocate(1, sizeof *poll);
    if (uv_poll_init(loop, poll, process->pidfd) != 0) {
        free(poll); /* the futex and the socket still tell */
        return;
    }
    process->poll = poll;
    process->exited = exited;
    process->context = context;
    poll->data = process;
    uv_poll_start(poll, UV_READABLE, on_exit_seen);
}

bool process_may_exist(uint32_t pid)
{
    int pidfd = (int)syscall(SYS_pidfd_open, pid, 0);
    if (pidfd < 0)
        return errno != ESRCH;
    bool is_zombie = poll(&(struct pollfd){.fd = pidfd, .events = POLLIN}, 1, 0) > 0;
    close(pidfd);
    return !is_zombie;
}

/* From status and not from stat, whose reader waits for a process that is stuck in an exec. */
char process_state(uint32_t pid)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%" PRIu32 "/status", pid);
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    char line[256];
    char state = 0;
    while (fgets(line, sizeof line, file))
        if (sscanf(line, "State: %c", &state) == 1)
            break;
    fclose(file);
    return state;
}

/* Never by pid, which may name another process by now. */
void process_kill(const struct client_process *process)
{
    if (syscall(SYS_pidfd_send_signal, process->pidfd, SIGKILL, NULL, 0) != 0 && errno != ESRCH)
        log_line(LOG_LEVEL_WARNING, "cannot kill the excluded process %" PRIu32 ": %m", process->pid);
}

static void free_handle(uv_handle_t *handle)
{
    free(handle);
}

void process_release(struct client_process *process)
{
    if (process->poll)
        uv_close((uv_handle_t *)process->poll, free_handle);
    if (process->pidfd >= 0)
        close(process->pidfd);
    *process = (struct client_process){.pidfd = -1};
}
