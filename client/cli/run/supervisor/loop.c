/* Polls the signals, the children, the daemon and the pipes, and hands each to its owner. */
#include "client/cli/run/supervisor/loop.h"

#include <stdlib.h>
#include <sys/param.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/clock.h"
#include "client/cli/errors.h"
#include "client/cli/run/core/eviction.h"
#include "client/cli/run/core/gpu_placement.h"
#include "client/cli/run/core/job_process.h"
#include "client/cli/run/core/welcome.h"
#include "client/cli/run/output/console.h"
#include "client/cli/run/output/line_reader.h"
#include "client/cli/run/process/gpu_count.h"
#include "client/cli/run/supervisor/evicting.h"

enum {
    STATUS_PAUSE_MS_MIN = 250,
    LAST_WRITE_MS = 1000, /* for a reader to take more, once the user has asked to stop */
};

/* Indexes into the supervisor's sources. */
enum loop_source {
    SOURCE_GUARD,
    SOURCE_CHILDREN,
    SOURCE_CONSOLE,
    SOURCE_EVENTS,
    SOURCE_DAEMON_LOG,
    SOURCE_TASK_STATUS,
    SOURCE_FORK_SERVER,
    SOURCE_FIRST_OUTPUT, /* the members' outputs follow in their order */
};

static size_t count_sources(const struct run_supervisor *self)
{
    return SOURCE_FIRST_OUTPUT + self->members.output_count;
}

void loop_init(struct run_supervisor *self, const struct run_config *config, int guard_fd)
{
    *self = (struct run_supervisor){.daemon.log.fd = -1, .guard_fd = guard_fd};
    job_init(&self->job, config);
    report_init(&self->report, &self->job);
    task_status_init(&self->task_status, &self->job);
    members_init(&self->members, config, &self->fork_server);
    watch_init(&self->watch, &self->job, &self->report);
    self->sources = allocated(calloc(count_sources(self), sizeof *self->sources));
}

void loop_free(struct run_supervisor *self)
{
    free(self->sources);
    members_free(&self->members);
    task_status_free(&self->task_status);
    report_free(&self->report);
    job_free(&self->job);
}

void loop_start_again(struct run_supervisor *self)
{
    /* The supervisor's own limit has been raised since. */
    struct rlimit open_files = self->members.open_files;
    members_free(&self->members);
    members_init(&self->members, self->job.config, &self->fork_server);
    self->members.open_files = open_files;

    free(self->sources);
    self->sources = allocated(calloc(count_sources(self), sizeof *self->sources));
    self->next_output = 0;
    task_status_start_again(&self->task_status);
}

bool loop_guard_is_alive(const struct run_supervisor *self)
{
    return self->guard_fd >= 0;
}

bool loop_may_wait(const struct run_supervisor *self)
{
    return loop_guard_is_alive(self) && !self->job.daemon_lost &&
           clock_now_ms() < job_wait_deadline_ms(&self->job);
}

int64_t loop_status_pause_ms(const struct run_supervisor *self)
{
    return MAX(task_status_pause_ms(self->job.config), STATUS_PAUSE_MS_MIN);
}

void loop_apply(struct run_supervisor *self, struct job_action action)
{
    /* Each notice is about stopping members, so there is nothing to say if none runs. */
    if (*action.notice.text && self->job.running > 0)
        report_notice(&self->report, "%s", action.notice.text);
    if (action.signal)
        members_signal(&self->members, action.signal);
}

static void read_guard(struct run_supervisor *self)
{
    unsigned char number;
    if (self->awaits_imports) {
        /* The signal stays in the socket. It is for the members, who can now be started at once. */
        fork_server_stop(&self->fork_server, text_format("a signal came while they were made ahead"));
    } else if (read(self->guard_fd, &number, 1) == 1) {
        loop_apply(self, eviction_note_signal(&self->job, number, clock_now_ms()));
    } else {
        close(self->guard_fd);
        self->guard_fd = -1;
    }
}

/* The private daemon, the fork server, the counter of the GPUs, or an orphan that the supervisor has
 * inherited as a subreaper. */
static void reap_other_child(struct run_supervisor *self, pid_t pid)
{
    members_note_orphan_exit(&self->members, pid);
    int wait_status = 0;
    waitpid(pid, &wait_status, 0);
    fork_server_note_exit(&self->fork_server, pid, wait_status);
    if (pid == self->gpu_counter) {
        self->gpu_counter = 0;
        if (self->job.gpu_state == GPUS_COUNTING)
            gpus_note_count(&self->job, gpu_count_from(wait_status));
    }
    if (pid == self->daemon.pid && !private_daemon_restart(&self->daemon, &self->report, wait_status))
        watch_give_up(&self->watch, "it is not started again");
}

static void reap_children(struct run_supervisor *self)
{
    struct signalfd_siginfo pending;
    if (read(self->children_fd, &pending, sizeof pending) < 0)
        return;
    /* One signal may stand for several exits. Each child is first only looked at, since its process group can
     * be signalled safely only until it is reaped. */
    for (;;) {
        siginfo_t child = {0};
        if (waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) != 0 || child.si_pid == 0)
            return;
        if (!members_reap(&self->members, child.si_pid, &self->report, &self->job))
            reap_other_child(self, child.si_pid);
    }
}

static bool output_is_ready(const struct run_supervisor *self, size_t output)
{
    return self->sources[SOURCE_FIRST_OUTPUT + output].revents != 0;
}

static void read_outputs(struct run_supervisor *self)
{
    size_t count = self->members.output_count;
    for (size_t turn = 0; turn < count && !console_is_full(&self->report.console); turn++) {
        if (output_is_ready(self, self->next_output))
            line_reader_read(&self->members.outputs[self->next_output], &self->report);
        self->next_output = (self->next_output + 1) % count;
    }
}

static bool a_spare_has_written(const struct run_supervisor *self)
{
    for (size_t i = 0; i < self->members.output_count; i++)
        if (output_is_ready(self, i) &&
            job_process_is_spare(&self->job.processes[self->members.outputs[i].source]))
            return true;
    return false;
}

/* poll skips a descriptor of -1. */
static struct pollfd readable(int fd)
{
    return (struct pollfd){.fd = fd, .events = POLLIN};
}

static void fill_sources(struct run_supervisor *self)
{
    struct pollfd *sources = self->sources;
    sources[SOURCE_GUARD] = readable(self->guard_fd);
    sources[SOURCE_CHILDREN] = readable(self->children_fd);
    sources[SOURCE_CONSOLE] = console_pollfd(&self->report.console);
    sources[SOURCE_EVENTS] = readable(watch_fd(&self->watch));
    sources[SOURCE_DAEMON_LOG] = readable(self->daemon.log.fd);
    sources[SOURCE_TASK_STATUS] = readable(task_status_fd(&self->task_status));
    sources[SOURCE_FORK_SERVER] = readable(fork_server_fd(&self->fork_server));
    for (size_t i = 0; i < self->members.output_count; i++)
        sources[SOURCE_FIRST_OUTPUT + i] = readable(self->members.outputs[i].fd);
    if (!console_is_full(&self->report.console))
        return;

    /* Whatever would add to the output must wait. But the answer that ends an outage has a deadline. */
    if (!watch_is_in_outage(&self->watch))
        sources[SOURCE_EVENTS].fd = -1;
    sources[SOURCE_DAEMON_LOG].fd = -1;
    for (size_t i = 0; i < self->members.output_count; i++)
        sources[SOURCE_FIRST_OUTPUT + i].fd = -1;
}

static void follow_job(struct run_supervisor *self)
{
    task_status_follow_roster(&self->task_status);
    if (self->job.launch->takes_nodes_back)
        *self->job.launch->takes_nodes_back =
            self->watch.state != WATCH_CLOSED && welcome_is_certain(&self->job);
}

void loop_run_once(struct run_supervisor *self, int64_t deadline_ms)
{
    follow_job(self); /* the caller may have caught up with the events by itself */
    deadline_ms = earlier(deadline_ms, evicting_tick(self)); /* which may come in any wait */
    bool was_in_outage = watch_is_in_outage(&self->watch);
    deadline_ms = earlier(deadline_ms, watch_tick(&self->watch));
    /* The daemon has just been given up, which may be all that the caller waits for. */
    if (was_in_outage && self->job.daemon_lost)
        return;
    fill_sources(self);
    const struct pollfd *sources = self->sources;
    if (poll(self->sources, count_sources(self), clock_ms_until(deadline_ms)) <= 0)
        return;

    if (sources[SOURCE_GUARD].revents)
        read_guard(self);
    if (sources[SOURCE_EVENTS].revents)
        watch_read(&self->watch);
    follow_job(self);
    if (sources[SOURCE_DAEMON_LOG].revents)
        line_reader_read(&self->daemon.log, &self->report);
    if (sources[SOURCE_TASK_STATUS].revents)
        task_status_read(&self->task_status);
    if (sources[SOURCE_FORK_SERVER].revents)
        fork_server_read(&self->fork_server);
    /* A spare may have become a member just now, and what it writes belongs under its id. */
    if (self->job.group != GROUP_OVER && a_spare_has_written(self))
        watch_catch_up(&self->watch);
    read_outputs(self);
    if (sources[SOURCE_CHILDREN].revents)
        reap_children(self);
    console_write(&self->report.console);
}

/* For when the guard's socket is readable. */
static bool guard_asks_to_stop(const struct run_supervisor *self)
{
    unsigned char number;
    bool guard_is_dead = read(self->guard_fd, &number, 1) != 1;
    return guard_is_dead || signal_asks_to_stop(number);
}

void loop_flush_output(struct run_supervisor *self)
{
    struct run_console *console = &self->report.console;
    int timeout_ms = self->job.stop_signal ? LAST_WRITE_MS : -1;
    console_write(console);
    while (!console_is_empty(console) && loop_guard_is_alive(self)) {
        struct pollfd sources[] = {readable(self->guard_fd), console_pollfd(console)};
        if (poll(sources, 2, timeout_ms) <= 0)
            return;
        if (sources[0].revents && guard_asks_to_stop(self))
            return;
        console_write(console);
    }
}
