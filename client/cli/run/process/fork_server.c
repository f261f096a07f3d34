/* Starts the fork server, and asks it for members. */
#include "client/cli/run/process/fork_server.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/cli/clock.h"
#include "client/cli/errors.h"
#include "client/cli/input.h"
#include "client/cli/output/describe.h"
#include "client/cli/run/process/member_environment.h"
#include "client/cli/run/process/process.h"
#include "proto/text.h"
#include "proto/transitions.h"

enum {
    IMPORT_WAIT_MS = 600000, /* a cold network file system can take minutes */
    FORK_WAIT_MS = 10000,
    REQUEST_DESCRIPTORS = 4,
};

/* The folder fork_server/. */
extern const char fork_server_zip[];
extern const unsigned long fork_server_zip_size;

static const state_set fork_server_transitions[] = {
    [FORK_SERVER_ABSENT] = TO(FORK_SERVER_IMPORTING),
    /* It says that it is ready. It declines or dies, or the wait for it is given up. */
    [FORK_SERVER_IMPORTING] = TO(FORK_SERVER_READY) | TO(FORK_SERVER_ABSENT),
    /* It dies or fails a request, or the job ends. */
    [FORK_SERVER_READY] = TO(FORK_SERVER_ABSENT),
};

static void set_state(struct fork_server *server, enum fork_server_state state)
{
    assert(TRANSITION_IS_ALLOWED(fork_server_transitions, server->state, state));
    server->state = state;
}

static void close_if_open(int fd)
{
    if (fd >= 0)
        close(fd);
}

/* Returns -1 on failure. The next child inherits it. */
static int open_archive(void)
{
    int fd = memfd_create("regroup-fork-server.zip", 0);
    if (fd >= 0 && write(fd, fork_server_zip, fork_server_zip_size) != (ssize_t)fork_server_zip_size) {
        close(fd);
        return -1;
    }
    return fd;
}

/* python -c '' ARGUMENT..., which starts itself again without the empty program. The caller frees the list.
 */
static char **first_command(char *const *program)
{
    size_t count = 0;
    while (program[count])
        count++;
    char **command = allocated(calloc(count + 3, sizeof *command));
    command[0] = program[0];
    command[1] = "-c";
    command[2] = "";
    memcpy(command + 3, program + 1, (count - 1) * sizeof *command);
    return command;
}

/* Returns -1 with errno set. */
static pid_t start_python(const struct run_config *config, int archive_fd, int socket_fd, int output_fd,
                          const struct rlimit *open_files)
{
    const char *users_path = getenv_nonempty("PYTHONPATH");
    char *variables[4] = {NULL};
    check_allocation(asprintf(&variables[0], "PYTHONPATH=/proc/self/fd/%d%s%s", archive_fd,
                              users_path ? ":" : "", users_path ? users_path : "") >= 0);
    check_allocation(asprintf(&variables[1], "REGROUP_FORK_SERVER_SOCKET=%d", socket_fd) >= 0);
    check_allocation(asprintf(&variables[2], "REGROUP_FORK_SERVER_PACKAGES=%s", config->preload.packages) >=
                     0);
    char **command = first_command(config->program);

    /* In the supervisor's session it outlasts the sweep before a restart. Slurm signals every process. */
    struct process_options options = {
        .command = command,
        .variables = variables,
        .stdout_fd = output_fd,
        .stderr_fd = output_fd,
        .keeps_stdin = isatty(STDIN_FILENO),
        .inherited_fd = socket_fd,
        .blocks_job_signals = true,
        .open_files = open_files,
    };
    pid_t pid = process_start(&options);
    free(command);
    for (char **variable = variables; *variable; variable++)
        free(*variable);
    return pid;
}

void fork_server_start(struct fork_server *server, const struct run_job *job, const struct rlimit *open_files)
{
    if (!job->config->preload.is_wanted)
        return;
    int sockets[2] = {-1, -1};
    int output[2] = {-1, -1};
    int archive_fd = open_archive();
    pid_t pid = -1;
    if (archive_fd >= 0 && socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) == 0 &&
        pipe2(output, O_CLOEXEC | O_NONBLOCK) == 0 && member_environment_export_shared(job))
        pid = start_python(job->config, archive_fd, sockets[1], output[1], open_files);
    if (pid < 0) {
        server->reason = text_format("no process could be started to make them ahead: %m");
        close_if_open(sockets[0]);
        close_if_open(output[0]);
    } else {
        set_state(server, FORK_SERVER_IMPORTING);
        server->pid = pid;
        server->socket_fd = sockets[0];
        server->output_fd = output[0];
        server->deadline_ms = clock_now_ms() + IMPORT_WAIT_MS;
    }
    close_if_open(archive_fd);
    close_if_open(sockets[1]);
    close_if_open(output[1]);
}

void fork_server_stop(struct fork_server *server, struct fixed_text reason)
{
    if (server->state == FORK_SERVER_ABSENT)
        return;
    if (server->pid > 0)
        kill(server->pid, SIGKILL);
    close(server->socket_fd);
    close(server->output_fd);
    server->reason = reason;
    set_state(server, FORK_SERVER_ABSENT);
}

/* Empty if none is waiting, or the other side has closed. */
static struct fixed_text receive(int fd)
{
    struct fixed_text packet = NO_TEXT;
    recv(fd, packet.text, sizeof packet.text - 1, MSG_DONTWAIT);
    return packet;
}

/* NULL unless the packet begins with that. */
static const char *after(const char *word, const struct fixed_text *packet)
{
    return strncmp(packet->text, word, strlen(word)) == 0 ? packet->text + strlen(word) : NULL;
}

int fork_server_fd(const struct fork_server *server)
{
    return server->state == FORK_SERVER_IMPORTING ? server->socket_fd : -1;
}

void fork_server_read(struct fork_server *server)
{
    if (server->state != FORK_SERVER_IMPORTING)
        return;
    struct fixed_text packet = receive(server->socket_fd);
    const char *reason = after("ready ", &packet);
    if (reason) {
        server->reason = text_format("%s", reason);
        set_state(server, FORK_SERVER_READY);
        return;
    }
    /* One that ends with no word has met an error, such as a missing script, which the members will show. */
    reason = after("no ", &packet);
    fork_server_stop(server,
                     text_format("%s", reason ? reason : "the process that was to make them ahead ended"));
}

void fork_server_note_exit(struct fork_server *server, pid_t pid, int wait_status)
{
    if (pid != server->pid)
        return;
    server->pid = 0;
    fork_server_read(server); /* its last words */
    fork_server_stop(server,
                     text_format("the process that had made them ahead %s", describe_exit(wait_status).text));
}

/* In the format of /proc/PID/environ, and open at its start. Returns -1 on failure. */
static int write_variables(void)
{
    int fd = memfd_create("variables", MFD_CLOEXEC);
    off_t offset = 0;
    for (char **entry = environ; fd >= 0 && *entry; entry++) {
        ssize_t size = (ssize_t)strlen(*entry) + 1;
        if (pwrite(fd, *entry, (size_t)size, offset) != size) {
            close(fd);
            return -1;
        }
        offset += size;
    }
    return fd;
}

static bool send_request(int socket_fd, const int descriptors[REQUEST_DESCRIPTORS])
{
    enum { BYTES = REQUEST_DESCRIPTORS * sizeof(int) };
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(BYTES)] = {0};
    char byte = 0;
    struct iovec part = {.iov_base = &byte, .iov_len = 1};
    struct msghdr header = {
        .msg_iov = &part, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    struct cmsghdr *rights = CMSG_FIRSTHDR(&header);
    *rights =
        (struct cmsghdr){.cmsg_len = CMSG_LEN(BYTES), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), descriptors, BYTES);
    return sendmsg(socket_fd, &header, MSG_NOSIGNAL | MSG_DONTWAIT) == 1;
}

/* Empty if none has come in time. No process then runs the script, since it must first send its answer. */
static struct fixed_text ask(const struct fork_server *server, int stdout_fd, int stderr_fd)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return NO_TEXT;
    int variables_fd = write_variables();
    bool is_sent = variables_fd >= 0 &&
                   send_request(server->socket_fd, (int[]){stdout_fd, stderr_fd, variables_fd, ends[1]});
    close_if_open(variables_fd);
    close(ends[1]);
    if (is_sent)
        TEMP_FAILURE_RETRY(poll(&(struct pollfd){.fd = ends[0], .events = POLLIN}, 1, FORK_WAIT_MS));
    shutdown(ends[0], SHUT_RD); /* an answer is either here by now, or cannot be sent */
    struct fixed_text answer = receive(ends[0]);
    close(ends[0]);
    return answer;
}

pid_t fork_server_fork(struct fork_server *server, int stdout_fd, int stderr_fd)
{
    if (server->state != FORK_SERVER_READY)
        return -1;
    struct fixed_text answer = ask(server, stdout_fd, stderr_fd);
    const char *number = after("pid ", &answer);
    uint64_t pid;
    if (number && number_parse(number, INT_MAX, &pid) && process_is_child((pid_t)pid))
        return (pid_t)pid;
    const char *reason = after("no ", &answer);
    fork_server_stop(
        server, text_format("%s", reason ? reason : "the process that had made them ahead did not answer"));
    return -1;
}
