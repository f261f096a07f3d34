/* Builds the private daemon's command line, and starts and stops it. */
#include "client/cli/run/process/private_daemon.h"

#include <arpa/inet.h>
#include <assert.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/arguments.h"
#include "client/cli/clock.h"
#include "client/cli/exit_code.h"
#include "client/cli/output/describe.h"
#include "client/cli/output/fixed_text.h"
#include "client/cli/run/config/job_key.h"
#include "client/cli/run/config/run_config.h"
#include "client/cli/run/config/task_map.h"
#include "client/cli/run/process/process.h"

#define DAEMON_NAME "regroupd"

enum {
    DAEMON_START_MS = 30000,
    DAEMON_STOP_MS = 3000,
    DAEMON_RESTARTS_MAX = 5,
    OPTIONS_MAX = 12 + SETTINGS_MAX, /* those that this file adds, and the user's */
};

/* The words point into the rest of the struct, and into the config. */
struct daemon_command_line {
    const char *words[1 + 2 * OPTIONS_MAX + 1]; /* the program, each option with its value, and NULL */
    size_t count;

    char program[PATH_MAX];
    char ready_fd[16];
    struct fixed_text replacing;
    struct task_node_name node;
    struct task_voter_address listen;
    char voters[JOB_VOTERS_MAX * (sizeof(struct task_node_name) + sizeof(struct task_voter_address))];
    char key_file[PATH_MAX + sizeof JOB_KEY_FILE];
    char state_dir[PATH_MAX + sizeof "state"];
};

static void add_option(struct daemon_command_line *line, const char *option, const char *value)
{
    assert(line->count + 2 < sizeof line->words / sizeof *line->words);
    line->words[line->count++] = option;
    line->words[line->count++] = value;
}

/* The one beside this program, which is of the same version, else whichever is on PATH. */
static const char *find_program(char path[PATH_MAX])
{
    ssize_t length = readlink("/proc/self/exe", path, PATH_MAX - sizeof DAEMON_NAME);
    if (length <= 0)
        return DAEMON_NAME;
    char *slash = memrchr(path, '/', length);
    if (!slash)
        return DAEMON_NAME;
    memcpy(slash + 1, DAEMON_NAME, sizeof DAEMON_NAME);
    return access(path, X_OK) == 0 ? path : DAEMON_NAME;
}

static bool is_ip_address(const char *host)
{
    struct in_addr ipv4;
    return strchr(host, ':') || inet_pton(AF_INET, host, &ipv4) == 1;
}

static bool has_ipv6(void)
{
    int fd = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    close(fd);
    return true;
}

/* A host's own name often stands for a loopback address there, so a voter whose host is given by name listens
 * on all addresses. */
static struct task_voter_address listen_address(const struct run_config *config)
{
    const struct task_map *map = &config->task_map;
    if (is_ip_address(task_map_host_address(map, map->own.host)))
        return task_map_voter_address(map, map->own, config->port);
    struct task_voter_address address;
    snprintf(address.text, sizeof address.text, "%s:%u", has_ipv6() ? "[::]" : "0.0.0.0",
             config->port + map->own.local);
    return address;
}

static void add_cluster_options(struct daemon_command_line *line, const struct run_config *config)
{
    const struct task_map *map = &config->task_map;
    /* Only its warnings tell why it cannot reach a voter. The report holds them back until that matters. */
    add_option(line, "--set", "log_level=warning");

    line->node = task_map_node_name(map, map->own);
    add_option(line, "--node", line->node.text);

    struct task_id voters[JOB_VOTERS_MAX];
    uint32_t voter_count = task_map_voters(map, voters);
    size_t used = 0;
    for (uint32_t i = 0; i < voter_count; i++)
        used += snprintf(line->voters + used, sizeof line->voters - used, "%s%s=%s", i > 0 ? "," : "",
                         task_map_node_name(map, voters[i]).text,
                         task_map_voter_address(map, voters[i], config->port).text);
    add_option(line, "--voters", line->voters);

    snprintf(line->key_file, sizeof line->key_file, "%s/" JOB_KEY_FILE, config->private_folder);
    add_option(line, "--key-file", line->key_file);

    if (task_map_may_vote(map)) {
        snprintf(line->state_dir, sizeof line->state_dir, "%s/state", config->private_folder);
        add_option(line, "--state-dir", line->state_dir);
        line->listen = listen_address(config);
        add_option(line, "--listen", line->listen.text);
    }
    line->replacing = text_format("replace_voters_after=%dms", VOTER_SILENCE_MS);
    add_option(line, "--set", line->replacing.text);
    /* Its task starts it again at once. One that stays away has gone with that task, and so have its members.
     */
    add_option(line, "--set", "restart_grace=3s");
    /* A job's nodes come back after reboots and evictions, and it has no operator to lift a quarantine. */
    add_option(line, "--set", "quarantine_after=0");
}

static void build_command_line(struct daemon_command_line *line, const struct run_config *config,
                               int ready_fd)
{
    *line = (struct daemon_command_line){0};
    line->words[line->count++] = find_program(line->program);
    add_option(line, "--socket", config->socket);
    snprintf(line->ready_fd, sizeof line->ready_fd, "%d", ready_fd);
    add_option(line, "--ready-fd", line->ready_fd);
    /* Its warnings would repeat the group's events. */
    add_option(line, "--set", "log_level=error");
    if (run_config_is_multi_task(config))
        add_cluster_options(line, config);
    /* The last value of a setting counts, so the user's come last. */
    for (size_t i = 0; i < config->setting_count; i++)
        add_option(line, "--set", config->settings[i]);
}

static struct job_outcome fork_daemon(struct private_daemon *daemon, const struct run_config *config,
                                      int ready_fd)
{
    struct daemon_command_line line;
    build_command_line(&line, config, ready_fd);
    int log_fd = line_reader_open(&daemon->log, FROM_DAEMON, STDERR_FILENO);
    struct process_options options = {
        .command = (char *const *)line.words,
        .stdout_fd = log_fd,
        .stderr_fd = log_fd,
        .inherited_fd = ready_fd,
        /* Slurm signals every process of a step, and the members need their daemon to commit a last step. */
        .blocks_job_signals = run_config_is_multi_task(config),
    };
    pid_t pid = log_fd >= 0 ? process_start(&options) : -1;
    struct job_outcome start = OUTCOME_OK;
    if (pid < 0)
        start = make_outcome(CODE_NO_DAEMON, text_format("cannot start %s: %m", line.words[0]));
    else
        daemon->pid = pid;
    if (log_fd >= 0)
        close(log_fd);
    return start;
}

/* The daemon writes a byte once it listens. If it exits first, the pipe just ends. */
static struct job_outcome await_ready(const struct run_config *config, int ready_fd)
{
    char byte;
    if (clock_wait_readable(ready_fd, clock_now_ms() + DAEMON_START_MS) && read(ready_fd, &byte, 1) == 1)
        return OUTCOME_OK;
    const char *advice = "";
    if (run_config_is_multi_task(config) && task_map_may_vote(&config->task_map))
        advice = "; if its port is taken, give every node another --port";
    return make_outcome(CODE_NO_DAEMON, text_format("the private daemon did not start%s", advice));
}

struct job_outcome private_daemon_start(struct private_daemon *daemon, struct run_report *report)
{
    assert(daemon->pid == 0);
    int ready[2];
    if (pipe2(ready, O_CLOEXEC) != 0)
        return make_outcome(CODE_NO_DAEMON, text_format("cannot start " DAEMON_NAME ": %m"));
    struct job_outcome start = fork_daemon(daemon, report->config, ready[1]);
    close(ready[1]);
    if (start.code == CODE_OK)
        start = await_ready(report->config, ready[0]);
    close(ready[0]);
    return start;
}

bool private_daemon_restart(struct private_daemon *daemon, struct run_report *report, int wait_status)
{
    daemon->pid = 0;
    daemon->exits++;
    line_reader_close(&daemon->log, report);
    struct fixed_text how = describe_exit(wait_status);
    if (daemon->exits > DAEMON_RESTARTS_MAX) {
        report_notice(report, "the private daemon %s", how.text);
        return false;
    }
    report_notice(report, "the private daemon %s; starting it again", how.text);
    struct job_outcome start = private_daemon_start(daemon, report);
    if (start.code != CODE_OK)
        report_notice(report, "%s", start.reason.text);
    return daemon->pid > 0; /* one that exits at once is reaped and counted like any other */
}

void private_daemon_stop(struct private_daemon *daemon, struct run_report *report)
{
    if (daemon->pid > 0) {
        bool blocks_sigterm = run_config_is_multi_task(report->config);
        kill(daemon->pid, blocks_sigterm ? SIGINT : SIGTERM);
        kill(daemon->pid, SIGCONT);
        /* Its log ends when it exits. */
        int64_t deadline_ms = clock_now_ms() + DAEMON_STOP_MS;
        while (daemon->log.fd >= 0 && clock_now_ms() < deadline_ms &&
               clock_wait_readable(daemon->log.fd, deadline_ms))
            line_reader_read(&daemon->log, report);
        kill(daemon->pid, SIGKILL);
        waitpid(daemon->pid, NULL, 0);
        daemon->pid = 0;
    }
    line_reader_close(&daemon->log, report);
}
