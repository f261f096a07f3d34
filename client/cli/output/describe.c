/* Puts counts, times, events and exits into words. */
#include "client/cli/output/describe.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/wait.h>

#include "proto/lost_time.h"
#include "proto/rules.h"
#include "proto/text.h"

struct fixed_text describe_member_count(size_t count)
{
    return text_format("%zu member%s", count, plural_s(count));
}

struct fixed_text describe_duration(uint64_t ms)
{
    static const struct {
        const char *name;
        uint64_t seconds;
    } units[] = {{"days", 86400}, {"h", 3600}, {"min", 60}};
    uint64_t seconds = ms / 1000;
    /* A unit is used from two of it on, so that rounding down hides less. */
    for (size_t i = 0; i < sizeof units / sizeof *units; i++)
        if (seconds >= 2 * units[i].seconds)
            return text_format("%" PRIu64 " %s", seconds / units[i].seconds, units[i].name);
    return text_format("%" PRIu64 " s", seconds);
}

struct fixed_text describe_age(int64_t then_us, int64_t now_us)
{
    uint64_t ms = 0;
    if (then_us < now_us) /* the other node's clock may be ahead */
        ms = ((uint64_t)now_us - (uint64_t)then_us) / 1000;
    return text_format("%s ago", describe_duration(ms).text);
}

struct fixed_text describe_timing(const Rg__Timing *timing)
{
    if (!timing)
        return text_format("an unknown time");
    double fence = timing->fence_us / 1e3;
    double decide = timing->decide_us / 1e3;
    double rebuild = timing->rebuild_us / 1e3;
    return text_format("%.1f ms (fence %.1f, decide %.1f, rebuild %.1f)", fence + decide + rebuild, fence,
                       decide, rebuild);
}

struct fixed_text describe_span(uint64_t us)
{
    double seconds = (double)us / 1e6;
    if (seconds < 1)
        return text_format("%.1f ms", seconds * 1e3);
    if (seconds < 2 * 60)
        return text_format("%.1f s", seconds);
    if (seconds < 2 * 3600)
        return text_format("%.1f min", seconds / 60);
    return text_format("%.1f h", seconds / 3600);
}

struct fixed_text describe_lost_time(const Rg__LostTime *lost)
{
    uint64_t total_us = lost_time_total_us(lost);
    struct fixed_text phases = text_format("%s", "");
    for (enum lost_phase phase = 0; phase < LOST_PHASE_COUNT; phase++) {
        uint64_t us = lost_time_phase_us(lost, phase);
        if (us >= total_us / 100)
            phases = text_format("%s%s%s %s", phases.text, *phases.text ? ", " : "", lost_phase_name(phase),
                                 describe_span(us).text);
    }
    return text_format("%s (%s)", describe_span(total_us).text, phases.text);
}

static struct fixed_text describe_cost(const Rg__LostTime *lost)
{
    if (!lost)
        return text_format("lost an unknown time");
    const char *what = lost->is_planned ? "a planned change" : "a failure";
    if (lost->is_restart)
        what = "the restart after a failure";
    return text_format("lost %s to %s%s%s", describe_lost_time(lost).text, what, *lost->node ? " on " : "",
                       lost->node);
}

struct fixed_text describe_limit(const Rg__Limit *limit)
{
    if (!limit)
        return text_format("none");
    return text_format("%s, %s", limit->name, duration_format(limit->ms).text);
}

struct fixed_text describe_member(const Rg__Member *member)
{
    if (!member)
        return text_format("a member");
    return text_format("member %" PRIu32 " (%s, pid %" PRIu32 ")", member->id, member->node, member->pid);
}

/* The first entry stands for every value that the table lacks. */
static const char *look_up(const char *const *table, size_t count, size_t value)
{
    return value < count && table[value] ? table[value] : table[0];
}

static struct fixed_text describe_note(const Rg__TaskNote *note)
{
    static const char *const deeds[] = {
        [RG__TASK_NOTE__KIND__UNKNOWN] = "has a note for the others",
        [RG__TASK_NOTE__KIND__STOPPING] = "waits for its members to end",
        [RG__TASK_NOTE__KIND__FAILED] = "has failed",
        [RG__TASK_NOTE__KIND__SUCCEEDED] = "has finished",
        [RG__TASK_NOTE__KIND__REFUSED] = "has failed for good",
        [RG__TASK_NOTE__KIND__SIGNALLED] = "leaves the job",
        [RG__TASK_NOTE__KIND__CRASH] = "has seen a crash",
        [RG__TASK_NOTE__KIND__SUPPLY] = "has counted the newcomers that it can start",
        [RG__TASK_NOTE__KIND__RESTART] = "starts the job again",
        [RG__TASK_NOTE__KIND__RESTART_OF_ONE_TASK] = "starts the job again",
        [RG__TASK_NOTE__KIND__GIVE_UP] = "ends the job",
        [RG__TASK_NOTE__KIND__RESTRICTED] = "has failed, and cannot start again",
        [RG__TASK_NOTE__KIND__READY] = "is ready to start",
        [RG__TASK_NOTE__KIND__ASKING] = "asks whether the job runs",
        [RG__TASK_NOTE__KIND__WELCOME] = "says how the job stands",
        [RG__TASK_NOTE__KIND__TAKEN] = "is still there, and refuses its double",
        [RG__TASK_NOTE__KIND__RETURNED] = "has come back",
        [RG__TASK_NOTE__KIND__BEGUN] = "starts its founders",
        [RG__TASK_NOTE__KIND__DONE] = "is done",
        [RG__TASK_NOTE__KIND__EVICTED] = "is in a pod that has to go",
    };
    if (note && note->kind == RG__TASK_NOTE__KIND__FOUNDER_REFUSED)
        return text_format("founder %" PRIu32 " is refused", note->count);
    if (!note)
        return text_format("a task %s", deeds[0]);
    return text_format("task %" PRIu32 " %s", note->task,
                       look_up(deeds, sizeof deeds / sizeof *deeds, note->kind));
}

static struct fixed_text describe_headline(const Rg__Event *event)
{
    struct fixed_text step = text_format("at step %" PRIu64, event->step);
    struct fixed_text members = describe_member_count(event->size);
    struct fixed_text who = describe_member(event->member);
    const char *method = method_name(event->method);
    switch (event->kind) {
    case RG__EVENT__KIND__FORMED:
        return text_format("formed with %s %s", members.text, step.text);
    case RG__EVENT__KIND__LEFT:
        return text_format("%s left %s", who.text, step.text);
    case RG__EVENT__KIND__EXCLUDED:
        return text_format("%s excluded %s: %s", who.text, step.text, rule_name(event->rule));
    case RG__EVENT__KIND__REMOVED:
        return text_format("%s removed %s: %s", who.text, step.text, rule_name(event->rule));
    case RG__EVENT__KIND__JOINED:
        return text_format("%s joined %s", who.text, step.text);
    case RG__EVENT__KIND__REBUILDING:
        return text_format("rebuilding by %s with %s %s", method, members.text, step.text);
    case RG__EVENT__KIND__RECOVERED:
        return text_format("recovered in %s by %s, with %s %s", describe_timing(event->timing).text, method,
                           members.text, step.text);
    case RG__EVENT__KIND__RESTARTABLE:
        return text_format("can be restarted from its checkpoints");
    case RG__EVENT__KIND__LOST_TIME:
        return describe_cost(event->lost_time);
    case RG__EVENT__KIND__TASK:
        return describe_note(event->note);
    default:
        return text_format("%s %s", event_kind_name(event->kind), step.text);
    }
}

struct fixed_text describe_event(const Rg__Event *event)
{
    struct fixed_text headline = describe_headline(event);
    if (!*event->detail)
        return headline;
    return text_format("%s: %s", headline.text, event->detail);
}

struct fixed_text describe_signal(int number)
{
    /* sigabbrev_np would need glibc 2.32, which is newer than many clusters have. */
    static const char *const names[NSIG] = {
        [SIGHUP] = "HUP",   [SIGINT] = "INT",   [SIGQUIT] = "QUIT", [SIGILL] = "ILL",   [SIGTRAP] = "TRAP",
        [SIGABRT] = "ABRT", [SIGBUS] = "BUS",   [SIGFPE] = "FPE",   [SIGKILL] = "KILL", [SIGUSR1] = "USR1",
        [SIGSEGV] = "SEGV", [SIGUSR2] = "USR2", [SIGPIPE] = "PIPE", [SIGALRM] = "ALRM", [SIGTERM] = "TERM",
        [SIGXCPU] = "XCPU", [SIGXFSZ] = "XFSZ", [SIGSYS] = "SYS"};
    if (number > 0 && number < NSIG && names[number])
        return text_format("SIG%s", names[number]);
    return text_format("signal %d", number);
}

struct fixed_text describe_exit(int wait_status)
{
    if (WIFSIGNALED(wait_status))
        return text_format("was killed by %s", describe_signal(WTERMSIG(wait_status)).text);
    return text_format("exited with code %d", WEXITSTATUS(wait_status));
}

const char *group_state_name(Rg__GroupStatus__State state)
{
    static const char *const names[] = {"unknown", "forming", "running", "recovering", "waiting"};
    return look_up(names, sizeof names / sizeof *names, state);
}

const char *node_state_name(Rg__NodeStatus__State state)
{
    static const char *const names[] = {"unknown", "up", "down", "lost"};
    return look_up(names, sizeof names / sizeof *names, state);
}

const char *rule_meaning(Rg__Rule rule)
{
    static const char *const meanings[] = {
        [RG__RULE__RULE_NONE] = "This version of the command does not know the rule.",
        [RG__RULE__RULE_LEFT] = "It called regroup_leave.",
        [RG__RULE__RULE_DIED] = "Its process ended, or hung up, without regroup_leave.",
        [RG__RULE__RULE_SILENT] = "Its heartbeats stopped: the whole process was frozen or got no CPU time.",
        [RG__RULE__RULE_REBUILD_TIMEOUT] = "The others were waiting to rebuild, and it did not do its part.",
        [RG__RULE__RULE_PROTOCOL] =
            "It sent its daemon a bad message, or overwrote the page that they share.",
        [RG__RULE__RULE_NODE_LOST] = "The coordinator lost touch with the daemon on its node.",
        [RG__RULE__RULE_HUNG] =
            "Its process was alive, but never reached the collective or vote where the others waited.",
        [RG__RULE__RULE_GAVE_UP] =
            "It asked to be excluded, by regroup_give_up or after an error that it cannot get past.",
        [RG__RULE__RULE_GPU_FAULT] = "The driver reported that its GPU had failed; see 'regroup nodes'.",
        [RG__RULE__RULE_SHRUNK] = "A member of its group removed it with regroup_shrink.",
        [RG__RULE__RULE_EVICTED] = "Its user removed it with 'regroup evict'.",
        [RG__RULE__RULE_DRAINED] = "An operator drained its node; see 'regroup nodes'.",
        [RG__RULE__RULE_UNIT] = "Its unit lost another member, and no spare could take that place.",
        [RG__RULE__RULE_ENDED] = "The others left before it had received the state.",
        [RG__RULE__RULE_UNPROVEN] =
            "The rebuilds kept failing after it came, so the group let its newcomers go.",
        [RG__RULE__RULE_UNREACHABLE] = "The group stood still, and probes found a broken path to its node.",
        [RG__RULE__RULE_DEGRADED] =
            "Its node's bad link slowed the group by more than the node's share of it.",
    };
    return look_up(meanings, sizeof meanings / sizeof *meanings, rule);
}
