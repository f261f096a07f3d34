/* The guard's side: it forwards signals to the supervisor, and cleans up if that is killed. */
#include "client/cli/run/process/guard.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/errors.h"
#include "client/cli/exit_code.h"
#include "client/cli/output/describe.h"
#include "client/cli/run/core/job_stopping.h"
#include "client/cli/run/process/process.h"

static sigset_t taken_signals(void)
{
    static const int numbers[] = {SIGCHLD, SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2};
    sigset_t taken;
    sigemptyset(&taken);
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        sigaddset(&taken, numbers[i]);
    struct sigaction hangup;
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN) /* as it is under nohup */
        sigaddset(&taken, SIGHUP);
    return taken;
}

void guard_block_signals(void)
{
    sigset_t blocked = taken_signals();
    sigaddset(&blocked, SIGPIPE);
    /* Ctrl-Z would stop the guard alone, and leave a job running that looks suspended. */
    sigaddset(&blocked, SIGTSTP);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    /* Members would inherit one that is ignored, as SIGINT is in a script's background job. */
    for (int number = 1; number < NSIG; number++)
        if (sigismember(&blocked, number) == 1)
            signal(number, SIG_DFL);
}

static void exit_for_signal(int number)
{
    _exit(CODE_SIGNAL_BASE + number);
}

void guard_exit_on_stop_signals(void)
{
    guard_block_signals();
    sigset_t stopping = taken_signals();
    for (int number = 1; number < NSIG; number++) {
        if (sigismember(&stopping, number) == 1 && number != SIGCHLD && signal_asks_to_stop(number))
            signal(number, exit_for_signal);
        else
            sigdelset(&stopping, number);
    }
    sigprocmask(SIG_UNBLOCK, &stopping, NULL);
}

/* The guard is a subreaper, so it may have other children to reap on the way. */
static bool reap_supervisor(pid_t supervisor, int *wait_status)
{
    for (;;) {
        pid_t reaped = waitpid(-1, wait_status, WNOHANG);
        if (reaped == supervisor)
            return true;
        if (reaped <= 0)
            return false;
    }
}

int guard_supervisor(pid_t supervisor, int signals_fd, int code_if_killed, bool may_outlast_signal)
{
    sigset_t taken = taken_signals();
    int wait_status = 0;
    int stop_signal = 0;
    do {
        int number = sigwaitinfo(&taken, NULL);
        if (number > 0 && number != SIGCHLD) {
            unsigned char byte = (unsigned char)number;
            send(signals_fd, &byte, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
            if (!stop_signal && signal_asks_to_stop(number))
                stop_signal = number;
        }
    } while (!reap_supervisor(supervisor, &wait_status));

    /* Slurm signals the members too, and they may be gone before the supervisor has heard of it. */
    if (wait_status == 0 && stop_signal && !may_outlast_signal)
        return CODE_SIGNAL_BASE + stop_signal;
    if (WIFEXITED(wait_status))
        return WEXITSTATUS(wait_status);
    process_kill_descendants();
    print_error("the job's supervising process %s, and the job with it", describe_exit(wait_status).text);
    return code_if_killed;
}
