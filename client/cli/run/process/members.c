/* Carries out what the job decides about its processes. */
#include "client/cli/run/process/members.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/errors.h"
#include "client/cli/exit_code.h"
#include "client/cli/output/fixed_text.h"
#include "client/cli/run/core/job_process.h"
#include "client/cli/run/core/job_stopping.h"
#include "client/cli/run/process/member_environment.h"
#include "client/cli/run/process/process.h"
#include "client/cli/run/process/procfs.h"

enum { OUTPUTS_PER_SLOT = 2 };

static struct line_reader *stdout_of(const struct member_slots *members, uint32_t slot)
{
    return &members->outputs[OUTPUTS_PER_SLOT * slot];
}

static struct line_reader *stderr_of(const struct member_slots *members, uint32_t slot)
{
    return &members->outputs[OUTPUTS_PER_SLOT * slot + 1];
}

void members_init(struct member_slots *members, const struct run_config *config,
                  struct fork_server *fork_server)
{
    size_t slots = run_config_slots(config);
    *members = (struct member_slots){
        .config = config, .fork_server = fork_server, .output_count = OUTPUTS_PER_SLOT * slots};
    members->pids = allocated(calloc(slots, sizeof *members->pids));
    members->wrapped = allocated(calloc(slots, sizeof *members->wrapped));
    members->outputs = allocated(calloc(members->output_count, sizeof *members->outputs));
    for (size_t i = 0; i < members->output_count; i++)
        members->outputs[i].fd = -1;

    /* The usual soft limit has no room for the pipes of thousands of members. */
    getrlimit(RLIMIT_NOFILE, &members->open_files);
    struct rlimit raised = {.rlim_cur = members->open_files.rlim_max,
                            .rlim_max = members->open_files.rlim_max};
    setrlimit(RLIMIT_NOFILE, &raised);
}

void members_free(struct member_slots *members)
{
    free(members->pids);
    free(members->wrapped);
    free(members->outputs);
}

/* Gives the member's end, or -1 with errno set. On one terminal its two streams are one, and so keep their
 * order, unless the log files need them apart. */
static int open_stderr(struct member_slots *members, struct run_report *report, uint32_t index, int stdout_fd)
{
    uint32_t slot = report->job->processes[index].slot;
    if (stdout_fd < 0)
        return -1;
    if (console_is_one_terminal(&report->console) && !log_files_are_wanted(members->config))
        return fcntl(stdout_fd, F_DUPFD_CLOEXEC, 0);
    return line_reader_open_member(stderr_of(members, slot), report, index, STDERR_FILENO);
}

/* Returns -1 with errno set. */
static pid_t fork_member(struct member_slots *members, struct run_report *report, const struct run_job *job,
                         uint32_t index)
{
    const struct job_process *process = &job->processes[index];
    int stdout_fd = line_reader_open_member(stdout_of(members, process->slot), report, index, STDOUT_FILENO);
    int stderr_fd = open_stderr(members, report, index, stdout_fd);
    struct process_options options = {
        .command = members->config->program,
        .stdout_fd = stdout_fd,
        .stderr_fd = stderr_fd,
        /* For a prompt or a debugger. Any other input would go in pieces to whichever member reads first. */
        .keeps_stdin = isatty(STDIN_FILENO),
        .inherited_fd = -1,
        .own_session = true,
        .open_files = &members->open_files,
    };
    pid_t pid = -1;
    if (stdout_fd >= 0 && stderr_fd >= 0 && member_environment_export(job, process)) {
        pid = fork_server_fork(members->fork_server, stdout_fd, stderr_fd);
        if (pid < 0)
            pid = process_start(&options);
    }
    int cause = errno;
    if (stdout_fd >= 0)
        close(stdout_fd);
    if (stderr_fd >= 0)
        close(stderr_fd);
    errno = cause;
    return pid;
}

/* From errno. The codes for a bad program are those of a shell. */
static struct job_outcome explain_failed_start(const char *program, const struct job_process *process)
{
    int cause = errno;
    bool lacks_resources = cause == EMFILE || cause == ENFILE || cause == EAGAIN || cause == ENOMEM;
    if (lacks_resources)
        return make_outcome(
            CODE_FAILED, text_format("cannot start %s: %s", job_process_name(process).text, strerror(cause)));
    int code = cause == ENOENT ? CODE_NOT_FOUND : CODE_CANNOT_EXECUTE;
    return make_outcome(code, text_format("cannot execute '%s': %s", program, strerror(cause)));
}

struct job_outcome members_start_one(struct member_slots *members, struct run_report *report,
                                     struct run_job *job, uint32_t index)
{
    struct job_process *process = &job->processes[index];
    assert(members->pids[process->slot] == 0);
    struct job_outcome logs = report_make_log_folder(report);
    if (logs.code != CODE_OK)
        return logs;
    /* A child of the slot's last process may still hold the pipes. */
    line_reader_close(stdout_of(members, process->slot), report);
    line_reader_close(stderr_of(members, process->slot), report);
    pid_t pid = fork_member(members, report, job, index);
    if (pid < 0)
        return explain_failed_start(members->config->program[0], process);
    members->pids[process->slot] = pid;
    process->pid = pid;
    job_process_set_state(process, PROCESS_RUNNING);
    report_started(report, process);
    /* Said once, when it first costs time. */
    struct fixed_text *slow_start = &members->fork_server->reason;
    if (process->restarts > 0 && *slow_start->text) {
        report_notice(report, "a replacement takes the time for imports of its own, because %s",
                      slow_start->text);
        *slow_start = NO_TEXT;
    }
    return OUTCOME_OK;
}

struct job_outcome members_start_founders(struct member_slots *members, struct run_report *report,
                                          struct run_job *job)
{
    for (uint32_t index = 0; index < job->process_count; index++) {
        struct job_outcome start = members_start_one(members, report, job, index);
        if (start.code != CODE_OK)
            return start;
    }
    return OUTCOME_OK;
}

void members_kill(const struct member_slots *members, uint32_t slot)
{
    if (members->pids[slot] != 0)
        process_kill_group(members->pids[slot]);
}

/* For the process in each slot's session that has joined the group. */
struct program_search {
    const struct member_slots *members;
    pid_t *programs; /* by slot; 0 if none has */
};

static void note_if_program(pid_t pid, void *context)
{
    const struct program_search *search = context;
    pid_t session = getsid(pid);
    if (session <= 0)
        return;
    for (uint32_t slot = 0; slot < run_config_slots(search->members->config); slot++)
        if (search->members->pids[slot] == session && procfs_has_joined(pid))
            search->programs[slot] = pid;
}

/* The program is 0 if it has not joined. */
static void ask_slot_to_stop(struct member_slots *members, uint32_t slot, pid_t program, int number)
{
    pid_t started = members->pids[slot];
    if (program && program != started)
        members->wrapped[slot] = (struct wrapped_program){.pid = program, .session = started};

    /* The program, and each wrapper between it and the process that was started. */
    pid_t pid = program;
    while (pid > 0 && pid != started && getsid(pid) == started) {
        pid_t parent = procfs_parent(pid);
        kill(pid, number);
        pid = parent;
    }

    /* A shell acts on Ctrl-C only if its command gets that too, as it would from a terminal. */
    bool is_from_keyboard = number == SIGINT || number == SIGQUIT;
    if (!program && is_from_keyboard)
        kill(-started, number);
    else
        kill(started, number);
    kill(-started, SIGCONT); /* a frozen member would never see it */
}

static void ask_all_to_stop(struct member_slots *members, int number)
{
    uint32_t slots = run_config_slots(members->config);
    members->stop_signal = number;
    struct program_search search = {.members = members, .programs = allocated(calloc(slots, sizeof(pid_t)))};
    procfs_for_each(note_if_program, &search);
    for (uint32_t slot = 0; slot < slots; slot++)
        if (members->pids[slot] != 0)
            ask_slot_to_stop(members, slot, search.programs[slot], number);
    free(search.programs);
}

void members_signal(struct member_slots *members, int number)
{
    if (number != SIGKILL && signal_asks_to_stop(number)) {
        ask_all_to_stop(members, number);
        return;
    }
    for (uint32_t slot = 0; slot < run_config_slots(members->config); slot++) {
        if (number == SIGKILL)
            members_kill(members, slot);
        else if (members->pids[slot] != 0)
            kill(members->pids[slot], number);
    }
}

/* The session shows that the pid has not been reused. */
static bool is_running(const struct wrapped_program *program)
{
    return program->pid != 0 && getsid(program->pid) == program->session;
}

void members_note_orphan_exit(struct member_slots *members, pid_t pid)
{
    if (!members->stop_signal)
        return;
    for (uint32_t slot = 0; slot < run_config_slots(members->config); slot++)
        if (members->wrapped[slot].pid == pid && is_running(&members->wrapped[slot]))
            kill(-members->wrapped[slot].session, members->stop_signal);
}

/* Does not reap it. */
static bool exited_cleanly(pid_t pid)
{
    siginfo_t info = {0};
    waitid(P_PID, pid, &info, WEXITED | WNOWAIT);
    return info.si_code == CLD_EXITED && info.si_status == 0;
}

bool members_reap(struct member_slots *members, pid_t pid, struct run_report *report, struct run_job *job)
{
    const struct job_process *process = job_find_by_pid(job, pid);
    if (!process || job_process_has_exited(process))
        return false;
    /* A failed member's children would keep its GPU, and a wrapper script's child its place in the group.
     * While the job is stopping they have the grace period instead. Reaping comes second, as it frees the
     * number of the process group. */
    if (!exited_cleanly(pid) && job->stop == STOP_NONE)
        process_kill_group(pid);
    else if (members->stop_signal && !is_running(&members->wrapped[process->slot]))
        kill(-pid, members->stop_signal);
    int wait_status = 0;
    waitpid(pid, &wait_status, 0);
    members->pids[process->slot] = 0;

    /* Its last lines come before the notice of its exit. */
    line_reader_read(stdout_of(members, process->slot), report);
    line_reader_read(stderr_of(members, process->slot), report);
    job_note_exit(job, (uint32_t)(process - job->processes), wait_status);
    report_exit(report, process);
    return true;
}

bool members_kill_all(struct member_slots *members)
{
    members_signal(members, SIGKILL);
    memset(members->pids, 0, run_config_slots(members->config) * sizeof *members->pids);
    return process_kill_descendants();
}

bool members_linger(const struct member_slots *members)
{
    for (uint32_t slot = 0; slot < run_config_slots(members->config); slot++) {
        bool has_output = stdout_of(members, slot)->fd >= 0 || stderr_of(members, slot)->fd >= 0;
        if (has_output || is_running(&members->wrapped[slot]))
            return true;
    }
    return false;
}

void members_close_output(struct member_slots *members, struct run_report *report)
{
    for (size_t i = 0; i < members->output_count; i++)
        line_reader_close(&members->outputs[i], report);
}
