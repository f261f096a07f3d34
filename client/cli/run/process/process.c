/* Forks, executes and kills. */
#include "client/cli/run/process/process.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/clock.h"
#include "client/cli/exit_code.h"
#include "client/cli/run/core/job_stopping.h"
#include "client/cli/run/process/procfs.h"

enum {
    SWEEP_PAUSE_US = 2000, /* between two passes over the children */
    CLEANUP_MS = 5000,     /* PyTorch's helper waits 2 s after its last client has gone */
};

/* In the child. Returns only on failure. */
static void execute(const struct process_options *options, pid_t parent)
{
    /* The parent may have died before the first call took effect. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
        return;
    if (options->own_session && setsid() < 0)
        return;
    if (dup2(options->stdout_fd, STDOUT_FILENO) < 0 || dup2(options->stderr_fd, STDERR_FILENO) < 0)
        return;
    if (!options->keeps_stdin) {
        close(STDIN_FILENO);
        if (open("/dev/null", O_RDONLY) != STDIN_FILENO)
            return;
    }
    if (options->inherited_fd >= 0 && fcntl(options->inherited_fd, F_SETFD, 0) != 0)
        return;
    if (options->open_files && setrlimit(RLIMIT_NOFILE, options->open_files) != 0)
        return;
    for (char *const *variable = options->variables; variable && *variable; variable++)
        if (putenv(*variable) != 0)
            return;
    sigset_t blocked;
    sigemptyset(&blocked);
    if (options->blocks_job_signals) {
        sigaddset(&blocked, SIGTERM);
        sigaddset(&blocked, SIGUSR1);
        sigaddset(&blocked, SIGUSR2);
    }
    sigprocmask(SIG_SETMASK, &blocked, NULL);
    execvp(options->command[0], options->command);
}

pid_t process_start(const struct process_options *options)
{
    int error_pipe[2]; /* closed by a successful exec, else given the errno */
    if (pipe2(error_pipe, O_CLOEXEC) != 0)
        return -1;
    pid_t parent = getpid();
    pid_t child = fork();
    if (child == 0) {
        execute(options, parent);
        int cause = errno;
        if (write(error_pipe[1], &cause, sizeof cause) < 0)
            _exit(CODE_FAILED);
        _exit(CODE_CANNOT_EXECUTE);
    }
    int cause = errno;
    close(error_pipe[1]);
    if (child > 0 && TEMP_FAILURE_RETRY(read(error_pipe[0], &cause, sizeof cause)) > 0) {
        waitpid(child, NULL, 0);
        child = -1;
    }
    close(error_pipe[0]);
    errno = cause;
    return child;
}

bool process_is_child(pid_t pid)
{
    siginfo_t info;
    return waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
}

static void kill_if_in_group(pid_t pid, void *context)
{
    pid_t leader = *(const pid_t *)context;
    if (pid != leader && getpgid(pid) == leader && !procfs_is_shared_memory_cleaner(pid))
        kill(pid, SIGKILL);
}

void process_kill_group(pid_t leader)
{
    assert(leader > 0);     /* kill takes 0 and -1 for far more processes */
    kill(-leader, SIGSTOP); /* so that none forks or exits during the search */
    kill(leader, SIGKILL);
    procfs_for_each(kill_if_in_group, &leader);
    kill(-leader, SIGCONT);
}

/* One pass over the children. */
struct process_sweep {
    bool keeps_cleaners; /* those of shared memory */
    bool has_found_any;
};

/* Only a child is signalled: until it is reaped, its pid cannot be reused. */
static void sweep_one(pid_t pid, void *context)
{
    struct process_sweep *sweep = context;
    if (!process_is_child(pid) || getsid(pid) == getsid(0))
        return;
    if (!sweep->keeps_cleaners || !procfs_is_shared_memory_cleaner(pid))
        kill(pid, SIGKILL);
    waitpid(pid, NULL, WNOHANG);
    sweep->has_found_any = true;
}

bool process_kill_descendants(void)
{
    int64_t start_ms = clock_now_ms();
    for (;;) {
        int64_t waited_ms = clock_now_ms() - start_ms;
        struct process_sweep sweep = {.keeps_cleaners = waited_ms < CLEANUP_MS};
        procfs_for_each(sweep_one, &sweep);
        if (!sweep.has_found_any)
            return true;
        if (waited_ms >= KILL_WAIT_MS)
            return false;
        usleep(SWEEP_PAUSE_US);
    }
}
