/* regroup doctor */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/clock.h"
#include "client/cli/command.h"
#include "client/cli/commands/doctor/examination.h"
#include "client/cli/output/json.h"
#include "client/cli/output/screen.h"
#include "proto/text.h"

enum { TIMEOUT_DEFAULT_MS = 10000 };

static const struct check {
    const char *name;
    void (*run)(struct examination *examination);
    const char *advice; /* if it does not finish */
} checks[] = {
    {"socket", check_daemon, "The daemon is frozen, or cannot start: see its log, and restart it."},
    {"quorum", check_cluster, "See the daemon's log, and whether the voters run."},
    {"key", check_key, "See whether the key's file system responds."},
    {"library", check_library, "Install libregroup again, and check the folders in LD_LIBRARY_PATH."},
    {"nccl", check_nccl, "Check REGROUP_NCCL_LIBRARY and the folders in LD_LIBRARY_PATH."},
    {"environment", check_nccl_environment, "See whether the file system with nccl.conf responds."},
};

static const struct {
    const char *name;
    enum tint tint;
    enum exit_code code;
} severities[] = {
    [SEVERITY_OK] = {"ok", TINT_GREEN, CODE_OK},
    [SEVERITY_WARNING] = {"warning", TINT_YELLOW, CODE_WARNINGS},
    [SEVERITY_ERROR] = {"error", TINT_RED, CODE_FAILED},
};

/* A check that is stuck in the kernel must not keep a reader of our output waiting, and a library that it
 * loads must not write there. */
static _Noreturn void run_as_child(const struct check *check, struct examination *examination)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    int nowhere = open("/dev/null", O_RDWR);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(nowhere, fd);
    check->run(examination);
    _exit(CODE_OK);
}

/* Returns what went wrong, or an empty phrase. The descriptor becomes readable when the child ends. */
static struct phrase await_child(pid_t child, int fd, uint64_t timeout_ms)
{
    if (!clock_wait_readable(fd, clock_now_ms() + (int64_t)timeout_ms)) {
        kill(child, SIGKILL); /* and no wait, which a dead file system would make endless */
        return phrase_format("got no answer within %s", duration_format(timeout_ms).text);
    }
    int status = 0;
    waitpid(child, &status, 0);
    return status == 0 ? (struct phrase){""} : phrase_exit(status);
}

/* In a process of its own, since a daemon, a file system or a library can hang or crash it. */
static void run_apart(const struct check *check, struct examination *examination, uint64_t timeout_ms)
{
    int ends[2] = {-1, -1};
    pid_t child = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
    if (child == 0)
        run_as_child(check, examination);
    if (child < 0)
        find_fault(examination, SEVERITY_ERROR, check->name, phrase_format("the check cannot start: %m"),
                   "Raise your limits on processes and open files.");
    close(ends[1]);
    struct phrase fault = child > 0 ? await_child(child, ends[0], timeout_ms) : (struct phrase){""};
    if (*fault.text)
        find_fault(examination, SEVERITY_ERROR, check->name, phrase_format("the check %s", fault.text),
                   check->advice);
    close(ends[0]);
}

static void print_finding(const struct screen *screen, const struct finding *finding)
{
    screen_tinted(screen, severities[finding->severity].tint,
                  phrase_format("%-7s", severities[finding->severity].name).text);
    screen_line(screen, "  %-11s  %s", finding->check, finding->text.text);
    if (*finding->advice.text)
        screen_line(screen, "%22s%s", "", finding->advice.text);
}

static void print_text(const struct examination *examination)
{
    struct screen screen;
    screen_open(&screen, examination->arguments, true);
    for (int severity = SEVERITY_ERROR; severity >= SEVERITY_OK; severity--)
        for (size_t i = 0; i < examination->count; i++)
            if ((int)examination->findings[i].severity == severity)
                print_finding(&screen, &examination->findings[i]);
    screen_close(&screen);
}

static void print_json(const struct examination *examination, enum severity worst)
{
    json_t *list = allocated(json_array());
    for (size_t i = 0; i < examination->count; i++) {
        const struct finding *finding = &examination->findings[i];
        json_t *object = json_pack("{ss ss ss ss?}", "check", finding->check, "severity",
                                   severities[finding->severity].name, "text", finding->text.text, "advice",
                                   *finding->advice.text ? finding->advice.text : NULL);
        allocated(json_array_append_new(list, object) == 0 ? list : NULL);
    }
    json_print(json_pack("{ss so}", "severity", severities[worst].name, "findings", list));
}

static int tell(const struct examination *examination)
{
    enum severity worst = SEVERITY_OK;
    for (size_t i = 0; i < examination->count; i++)
        worst = examination->findings[i].severity > worst ? examination->findings[i].severity : worst;
    if (examination->arguments->values[OPTION_JSON])
        print_json(examination, worst);
    else
        print_text(examination);
    return flush_output() ? (int)severities[worst].code : CODE_FAILED;
}

int doctor_command(const struct arguments *arguments)
{
    const char *timeout = arguments->values[OPTION_TIMEOUT];
    uint64_t timeout_ms = TIMEOUT_DEFAULT_MS;
    if (timeout && (!duration_parse(timeout, &timeout_ms) || timeout_ms == 0)) {
        complain("--timeout takes a duration such as 500ms or 30s, not '%s'", timeout);
        return CODE_USAGE;
    }
    struct examination *examination =
        mmap(NULL, sizeof *examination, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    examination = allocated(examination == MAP_FAILED ? NULL : examination);
    examination->arguments = arguments;
    signal(SIGCHLD, SIG_DFL); /* if it were ignored, a crash would leave no status */
    find_well(examination, "command",
              phrase_format("regroup " REGROUP_VERSION ", protocol %d", PROTOCOL_VERSION));
    for (size_t i = 0; i < sizeof checks / sizeof *checks; i++)
        run_apart(&checks[i], examination, timeout_ms);
    int code = tell(examination);
    munmap(examination, sizeof *examination);
    return code;
}
