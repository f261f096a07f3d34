/* regroup run: starts a job's members, follows their group, and exits with the job's outcome.
 *
 *     config/      what was asked for: the options, the job's tasks, and the choice of a daemon
 *     meeting/     how tasks that know only one address find each other
 *     core/        every decision, without I/O: when to stop, kill or restart a process, and the exit code
 *     supervisor/  the loop that carries facts to core/ and its actions out, and that talks to the daemon
 *     process/     forking, signalling and reaping: the members, the private daemon, and the guard
 *     fork_server/ the Python from which a PyTorch script's members are forked
 *     output/      all that is printed or left in files
 *
 * This file splits the command into its two processes, which process/guard.h explains. */
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/cli/arguments.h"
#include "client/cli/command.h"
#include "client/cli/errors.h"
#include "client/cli/exit_code.h"
#include "client/cli/run/config/daemon_choice.h"
#include "client/cli/run/config/job_key.h"
#include "client/cli/run/config/run_config.h"
#include "client/cli/run/config/torchrun_variables.h"
#include "client/cli/run/meeting/meeting.h"
#include "client/cli/run/output/result_file.h"
#include "client/cli/run/process/guard.h"
#include "client/cli/run/supervisor/supervisor.h"

static int fail_to_fork(void)
{
    print_error("cannot start the job's supervising process: %m");
    return CODE_FAILED;
}

/* Returns in both processes. */
static int fork_supervisor(const struct run_config *config)
{
    /* As a subreaper the guard inherits whatever a killed supervisor leaves behind. */
    int ends[2];
    if (prctl(PR_SET_CHILD_SUBREAPER, 1) != 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return fail_to_fork();
    int supervisor_end = ends[0];
    int guard_end = ends[1];
    pid_t supervisor = fork();
    if (supervisor < 0)
        return fail_to_fork();
    if (supervisor == 0) {
        close(guard_end);
        return supervise(config, supervisor_end);
    }
    close(supervisor_end);
    /* Other tasks may go on without a killed supervisor, so this one has then only lost touch
     * with the job. */
    int code_if_killed = run_config_is_multi_task(config) ? CODE_NO_DAEMON : CODE_FAILED;
    return guard_supervisor(supervisor, guard_end, code_if_killed, config->is_evictable);
}

static int run_configured_job(const struct cli_arguments *arguments, struct run_config *config)
{
    pid_t guard = getpid();
    guard_block_signals();
    int code = daemon_choose(arguments, config);
    unsetenv(JOB_KEY_VARIABLE); /* members must not inherit it, since programs log their environment */
    if (code == CODE_OK)
        code = fork_supervisor(config);
    /* Both processes do this, since either may be the only one left. */
    daemon_remove_private_folder(config);
    if (getpid() == guard)
        result_write(config, code);
    return code;
}

static int meet_and_run(const struct cli_arguments *arguments, struct run_config *config)
{
    if (!run_config_choose_store_port(config))
        return CODE_FAILED;
    pid_t guard = getpid();
    struct meeting_remains remains = {0};
    int code;
    if (config->task_map.is_from_meeting && !meeting_attend(arguments, config, &remains, &code))
        return code;
    code = run_configured_job(arguments, config);
    if (getpid() == guard)
        meeting_leave(&remains);
    return code;
}

int run_command(const struct cli_arguments *arguments)
{
    guard_exit_on_stop_signals();
    struct cli_arguments completed = *arguments;
    if (!torchrun_take_variables(&completed))
        return CODE_USAGE;
    struct run_config config;
    int code = CODE_USAGE;
    if (run_config_from_arguments(&completed, &config) && daemon_check_options(&completed) &&
        result_check_folder(&config))
        code = meet_and_run(&completed, &config);
    run_config_free(&config);
    return code;
}
