/* Tries to be the host or a guest until the job starts, and puts the result into the config. */
#include "client/cli/run/meeting/meeting.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/clock.h"
#include "client/cli/errors.h"
#include "client/cli/exit_code.h"
#include "client/cli/run/config/own_host.h"
#include "client/cli/run/config/pod.h"
#include "client/cli/run/config/ports.h"
#include "client/cli/run/config/task_discovery.h"
#include "client/cli/run/meeting/attendance.h"
#include "client/cli/run/meeting/core/gathering.h"
#include "client/cli/run/meeting/core/lineup.h"
#include "client/cli/run/meeting/guest.h"
#include "client/cli/run/meeting/host.h"
#include "client/cli/run/output/result_file.h"
#include "client/cli/run/process/guard.h"

enum { RETRY_PAUSE_MIN_MS = 25, RETRY_PAUSE_MAX_MS = 1000, VOTERS_PORT_TRIES_MAX = 16 };

static bool may_host(const struct meeting_options *options)
{
    if (options->hosting == HOSTS_IF_HERE)
        return own_host_is(options->host);
    return options->hosting == HOSTS_ALWAYS;
}

/* On all addresses, since a machine's own name is often a loopback address there. Returns -1 with errno set.
 */
static int listen_for_guests(uint16_t port)
{
    int fd = port_bind(port);
    if (fd < 0 || listen(fd, SOMAXCONN) == 0)
        return fd;
    int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

static bool voters_ports_are_free(uint16_t first)
{
    for (int i = 0; i < HOST_VOTERS_MAX; i++) {
        int fd = port_bind((uint16_t)(first + i));
        if (fd < 0)
            return false;
        close(fd);
    }
    return true;
}

/* The host can at least avoid the ports that are taken on its own machine, such as the meeting's. */
static uint16_t choose_voters_port(const struct cli_arguments *arguments, const struct run_config *config)
{
    uint16_t port = config->port;
    if (arguments->values[OPTION_PORT])
        return port;
    for (int i = 0; i < VOTERS_PORT_TRIES_MAX && !voters_ports_are_free(port); i++)
        port = task_map_next_default_port(port);
    return port;
}

/* Whether the address is held by something that is no open meeting. */
static bool is_address_held(struct attendance *self, enum guest_outcome outcome, bool is_port_taken)
{
    if (outcome == GUEST_LATE)
        self->was_late = true;
    if (outcome == GUEST_UNHEARD && is_port_taken) {
        self->status = text_format("another program has that port, so choose another");
        return true;
    }
    return outcome == GUEST_LATE || outcome == GUEST_OTHER_JOB;
}

/* Returns true once the attendance has the result. *host stays NULL for a guest. */
static bool meet(struct attendance *self, const struct cli_arguments *arguments, struct meeting_host **host)
{
    int64_t held_until_ms = NEVER;
    for (int64_t pause_ms = RETRY_PAUSE_MIN_MS;; pause_ms = doubled_pause_ms(pause_ms, RETRY_PAUSE_MAX_MS)) {
        bool wants_to_host = may_host(self->options);
        int listener = wants_to_host ? listen_for_guests(self->options->port) : -1;
        if (listener >= 0) {
            *host = host_open(self, listener, choose_voters_port(arguments, self->config));
            return host_gather(*host);
        }
        if (wants_to_host && errno != EADDRINUSE)
            return print_error("cannot listen at %s: %m", self->place.text);

        enum guest_outcome outcome = guest_visit(self);
        if (outcome == GUEST_STARTS)
            return true;
        int64_t now_ms = clock_now_ms();
        if (!is_address_held(self, outcome, wants_to_host)) {
            held_until_ms = NEVER;
        } else if (held_until_ms == NEVER) {
            held_until_ms = earlier(now_ms + EARLIER_JOB_MS, self->deadline_ms);
            if (outcome != GUEST_UNHEARD)
                self->notice_ms = now_ms;
        }
        if (outcome == GUEST_REFUSED || now_ms >= held_until_ms)
            return attendance_turn_back(self, self->status.text);
        if (now_ms >= self->deadline_ms)
            return attendance_time_out(self);
        attendance_tell_status(self);
        usleep((useconds_t)(1000 * pause_ms));
    }
}

static bool take_lineup(const struct attendance *self, const struct cli_arguments *arguments,
                        struct run_config *config)
{
    const Meeting__Lineup *lineup = self->lineup;
    struct task_map *map = &config->task_map;
    config->is_returning = self->is_returning;
    if (self->is_returning && !lineup_move_task(self->lineup, self->rank, self->own_address.text))
        return print_error("the others cannot use the address '%.200s'; give --local-addr",
                           self->own_address.text);
    config->addresses = lineup_fill_map(lineup, self->rank, map);
    /* The others may have its name cached, with the address of the pod that it replaces. Its daemon could
     * then not become a voter, and the next loss would take the quorum. */
    if (self->is_returning && self->options->is_known_by_pods_name)
        pod_find_own_address(config->addresses[map->own.host].address);
    /* srun puts the output of its tasks together, so that one of them is enough to report the events. */
    uint32_t own;
    map->under_slurm = map->tasks > 1 && discover_slurm_tasks(&own) == map->tasks;
    snprintf(config->name, sizeof config->name, "%s", lineup->name);
    config->port = (uint16_t)lineup->voters_port;
    config->store_port = (uint16_t)lineup->store_port;
    return run_config_resize(arguments, config);
}

/* In the child. It takes no signal but SIGKILL, and says nothing, since it is not the job's console. */
static _Noreturn void keep(struct attendance *self, struct meeting_host *host, pid_t parent)
{
    guard_block_signals();
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
        _exit(CODE_FAILED);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        close(fd);
        (void)open("/dev/null", O_RDWR);
    }
    if (host)
        host_keep_door(host);
    guest_bear_witness(self);
}

static bool start_keeper(struct attendance *self, struct meeting_host *host, pid_t *keeper)
{
    pid_t parent = getpid();
    pid_t child = fork();
    if (child < 0)
        return print_error("cannot start the process that tells late nodes of this job: %m");
    if (child == 0)
        keep(self, host, parent);
    *keeper = child;
    return true;
}

/* The memory lasts as long as the processes. */
static bool share_flag_with_keeper(struct run_config *config)
{
    void *flag = mmap(NULL, sizeof(atomic_bool), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (flag == MAP_FAILED)
        return print_error("cannot share memory with the process that tells late nodes of this job: %m");
    config->takes_nodes_back = flag;
    return true;
}

/* The same for the same command on the same machine. */
static struct presence_mark name_mark(const struct attendance *self)
{
    char *terms[MEETING_TERMS + 2] = {(char *)self->place.text};
    for (size_t i = 0; i < self->hello.n_terms; i++)
        terms[i + 1] = self->terms[i].value;
    const struct task_map no_hosts = {0};
    uint64_t digest = task_map_job_digest(&no_hosts, terms);
    return presence_mark_of(self->name, digest << 32 | task_map_job_digest(&no_hosts, self->config->program));
}

/* A job that needs all its nodes cannot be started by those that it has lost. */
static void recall_loss(struct attendance *self, struct run_config *config)
{
    if (!torchrun_is_elastic(&config->torchrun))
        return;
    config->presence = name_mark(self);
    self->hello.lost_from = presence_read(&config->presence);
    struct job_outcome missed;
    if (self->hello.lost_from == 0 && result_read_missed(config, &missed))
        self->hello.lost_from = config->torchrun.nodes_max;
}

/* Returns the exit code. */
static int explain_no_job(const struct attendance *self)
{
    const struct presence_mark *mark = &self->config->presence;
    struct job_outcome outcome;
    if (self->has_timed_out && result_read_missed(self->config, &outcome)) {
        print_notice("%s", outcome.reason.text);
        return outcome.code;
    }
    if (self->has_timed_out && presence_read(mark) > 0)
        print_error("there is no job to join: this node was lost in it, and lost nodes do not do it again by "
                    "themselves. To start it anew, remove %s",
                    mark->path);
    return CODE_NO_DAEMON;
}

static bool attend(struct attendance *self, const struct cli_arguments *arguments, struct run_config *config,
                   struct meeting_remains *remains, int *code)
{
    recall_loss(self, config);
    struct meeting_host *host = NULL;
    if (!meet(self, arguments, &host))
        *code = explain_no_job(self);
    else if (!take_lineup(self, arguments, config))
        *code = CODE_USAGE;
    else
        start_keeper(self, host, &remains->keeper);
    host_close(host);
    return remains->keeper != 0;
}

bool meeting_attend(const struct cli_arguments *arguments, struct run_config *config,
                    struct meeting_remains *remains, int *code)
{
    struct attendance self;
    *code = CODE_FAILED;
    bool has_part = attendance_init(&self, arguments, config) && share_flag_with_keeper(config) &&
                    attend(&self, arguments, config, remains, code);
    attendance_free(&self);
    return has_part;
}

void meeting_leave(const struct meeting_remains *remains)
{
    /* If somebody has killed it, the guard has reaped it, and its pid may be another's by now. */
    pid_t keeper = remains->keeper;
    if (keeper == 0 || waitpid(keeper, NULL, WNOHANG) != 0)
        return;
    kill(keeper, SIGKILL);
    waitpid(keeper, NULL, 0);
}
