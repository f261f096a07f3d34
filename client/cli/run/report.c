#include "client/cli/run/report.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/clock.h"
#include "client/cli/command.h"
#include "client/cli/output/json.h"

#define DAEMON_WARNING " regroupd warning: "

void report_init(struct report *report, const struct plan *plan, const struct job *job)
{
    *report = (struct report){.plan = plan, .job = job};
    report->task_is_hit = allocated(calloc(plan->layout.tasks, sizeof *report->task_is_hit));
    console_init(&report->console);
}

void report_free(struct report *report)
{
    console_free(&report->console);
    free(report->task_is_hit);
}

void report_foresee(struct report *report, const Rg__Event *event)
{
    const struct plan *plan = report->plan;
    if (event->kind == RG__EVENT__KIND__EXCLUDED && event->member && event->member->id < plan->size)
        report->task_is_hit[event->member->id / plan_founders(plan)] = true;
    while (report->teller < plan->layout.tasks && report->task_is_hit[report->teller])
        report->teller++;
}

static bool tells_of_group(const struct report *report)
{
    const struct layout *layout = &report->plan->layout;
    return !layout->under_slurm || report->teller == layout->rank || report->teller == layout->tasks;
}

static void say_of_group(struct report *report, const char *text)
{
    if (tells_of_group(report))
        console_add_line(&report->console, STDERR_FILENO, "regroup: ", text, strlen(text));
}

static void say(struct report *report, const char *text)
{
    const struct layout *layout = &report->plan->layout;
    struct phrase label = layout_is_spread(layout)
                              ? phrase_format("regroup: %s: ", layout_node_name(layout, layout->own).text)
                              : phrase_format("regroup: ");
    console_add_line(&report->console, STDERR_FILENO, label.text, text, strlen(text));
}

/* Consumes the fields. */
static void emit(struct report *report, const char *type, json_t *fields)
{
    json_t *record = allocated(json_pack("{ss}", "type", type));
    allocated(json_object_update(record, fields) == 0 ? record : NULL);
    json_decref(fields);
    char *line = json_into_line(record);
    console_add_line(&report->console, STDOUT_FILENO, "", line, strlen(line));
    free(line);
}

void report_job(struct report *report)
{
    const struct plan *plan = report->plan;
    if (plan->json)
        emit(report, "job",
             json_pack("{ss si so sb si si}", "group", plan->name, "size", (int)plan->size, "socket",
                       json_from_text(plan->socket), "private", *plan->folder != '\0', "task",
                       (int)plan->layout.rank, "tasks", (int)plan->layout.tasks));
    else if (*plan->folder && tells_of_group(report))
        say(report,
            phrase_format("started a private daemon; see 'regroup status --socket %s'", plan->socket).text);
}

static json_t *json_from_id(uint32_t id)
{
    return id == NO_ID ? json_null() : json_integer(id);
}

/* Consumes the fields, and adds who they are about. */
static void emit_about(struct report *report, const char *type, const struct job_member *member,
                       json_t *fields)
{
    json_t *record = allocated(json_pack("{so so*}", "member", json_from_id(member->id), "newcomer",
                                         member->newcomer ? json_integer(member->newcomer) : NULL));
    allocated(json_object_update(record, fields) == 0 ? record : NULL);
    json_decref(fields);
    emit(report, type, record);
}

void report_started(struct report *report, const struct job_member *member)
{
    if (report->plan->json)
        emit_about(report, "started", member, json_pack("{si}", "pid", (int)member->pid));
    else if (member->restarts > 0)
        say(report,
            phrase_format("started %s (pid %d)", job_member_name(member).text, (int)member->pid).text);
}

void report_admission(struct report *report, const struct job_member *member, uint32_t id)
{
    if (report->plan->json)
        emit_about(report, "admitted", member,
                   json_pack("{so si}", "member", json_from_id(id), "pid", (int)member->pid));
    else
        say(report, phrase_format("%s is now member %" PRIu32, job_member_name(member).text, id).text);
}

static void emit_line(struct report *report, const struct line *line)
{
    json_t *text = json_from_bytes(line->text, line->length);
    if (line->member == FROM_DAEMON)
        emit(report, "daemon_log", json_pack("{so}", "text", text));
    else
        emit_about(report, "output", &report->job->members[line->member],
                   json_pack("{ss so sb}", "stream", line->stream == STDOUT_FILENO ? "stdout" : "stderr",
                             "text", text, "partial", line->partial));
}

static bool sets_log_level(const struct plan *plan)
{
    for (size_t i = 0; i < plan->setting_count; i++)
        if (strncasecmp(plan->settings[i], "log_level=", strlen("log_level=")) == 0)
            return true;
    return false;
}

/* Most warnings repeat an event, or tell of a voter that has yet to start. A wrong key needs the user. */
static bool hold_back(struct report *report, const struct line *line)
{
    struct phrase whole = phrase_format("%.*s", (int)line->length, line->text);
    const char *warning = strstr(whole.text, DAEMON_WARNING);
    if (!warning || sets_log_level(report->plan))
        return false;
    report->daemon_warning = phrase_format("%s", warning + strlen(DAEMON_WARNING));
    return !strstr(warning, "wrong key");
}

void report_line(struct report *report, const struct line *line)
{
    if (line->member == FROM_DAEMON && hold_back(report, line))
        return;
    if (report->plan->json) {
        emit_line(report, line);
        return;
    }
    char label[16] = "[regroupd] ";
    const struct job_member *member =
        line->member == FROM_DAEMON ? NULL : &report->job->members[line->member];
    if (member && member->id == NO_ID)
        snprintf(label, sizeof label, "[+%" PRIu32 "] ", member->newcomer);
    else if (member)
        snprintf(label, sizeof label, "[%" PRIu32 "] ", member->id);
    console_add_line(&report->console, line->stream, label, line->text, line->length);
}

/* All that 'regroup why' would say, since a private daemon's history ends with the job. */
static void say_exclusion(struct report *report, const Rg__Event *event)
{
    say_of_group(report, phrase_event(event).text);
    say_of_group(report, phrase_format("  %s (%s, epoch %" PRIu32 ", limit: %s)", rule_meaning(event->rule),
                                       timestamp_local(event->time_us).text, event->epoch,
                                       phrase_limit(event->limit).text)
                             .text);
}

void report_event(struct report *report, const Rg__Event *event)
{
    if (report->plan->json)
        emit(report, "event", json_from_event(event));
    else if (event->kind == RG__EVENT__KIND__EXCLUDED)
        say_exclusion(report, event);
    else if (event->kind != RG__EVENT__KIND__LEFT) /* which is how every member ends */
        say_of_group(report, phrase_format("%s %s", event->group, phrase_event(event).text).text);
}

void report_notice(struct report *report, const char *text)
{
    if (report->plan->json)
        emit(report, "notice", json_pack("{so}", "text", json_from_text(text)));
    else
        say(report, text);
}

void report_exit(struct report *report, const struct job_member *member)
{
    int status = member->wait_status;
    bool killed = WIFSIGNALED(status);
    if (report->plan->json)
        emit_about(report, "exit", member,
                   json_pack("{si so so}", "pid", (int)member->pid, "code",
                             killed ? json_null() : json_integer(WEXITSTATUS(status)), "signal",
                             killed ? json_integer(WTERMSIG(status)) : json_null()));
    else if (status != 0)
        say(report, phrase_format("%s (pid %d) %s", job_member_name(member).text, (int)member->pid,
                                  phrase_exit(status).text)
                        .text);
}

static void emit_summary(struct report *report, const struct job *job, const struct verdict *verdict)
{
    json_t *finished = json_array(), *excluded = json_array(), *removed = json_array();
    for (uint32_t i = 0; i < job->count; i++) {
        const struct job_member *member = &job->members[i];
        if (job_member_finished(member))
            json_array_append_new(finished, json_integer(member->id));
        if (member->excluded_by)
            json_array_append_new(excluded, json_integer(member->id));
        if (member->removed_by)
            json_array_append_new(removed, json_integer(member->id));
    }
    emit(report, "summary",
         json_pack("{ss sb si ss so so so}", "group", report->plan->name, "ok", verdict->code == CODE_OK,
                   "code", verdict->code, "reason", verdict->reason.text, "finished", finished, "excluded",
                   excluded, "removed", removed));
}

void report_summary(struct report *report, const struct job *job, const struct verdict *verdict)
{
    if (report->plan->json)
        emit_summary(report, job, verdict);
    else if (verdict->code != CODE_OK || !job_is_flawless(job))
        say(report, verdict->reason.text);
}
