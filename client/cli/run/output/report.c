/* Words the launcher's messages. Functions named say_... print for people on stderr, and those named emit_...
 * print a JSON record on stdout. */
#include "client/cli/run/output/report.h"

#include <assert.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/clock.h"
#include "client/cli/errors.h"
#include "client/cli/exit_code.h"
#include "client/cli/output/describe.h"
#include "client/cli/output/json.h"
#include "client/cli/output/json_records.h"
#include "client/cli/run/config/task_map.h"
#include "client/cli/run/core/job_outcome.h"

#define DAEMON_WARNING " regroupd warning: "

static void take_line(void *context, const struct output_line *line);

void report_init(struct run_report *report, const struct run_job *job)
{
    *report = (struct run_report){.config = job->config, .job = job};
    report->task_may_be_gone =
        allocated(calloc(job->config->task_map.tasks, sizeof *report->task_may_be_gone));
    struct console_options options = {
        .is_for_people = !job->config->json,
        .may_leave_open = !job->config->task_map.under_slurm, /* srun waits for whole lines */
        .take_line = take_line,
        .context = report,
    };
    console_init(&report->console, &options);
}

void report_free(struct run_report *report)
{
    console_free(&report->console);
    free(report->task_may_be_gone);
}

void report_choose_reporting_task(struct run_report *report, const Rg__Events *page, uint64_t after)
{
    const struct run_config *config = report->config;
    for (size_t i = 0; i < page->n_events; i++) {
        const Rg__Event *event = page->events[i];
        bool is_about_founder = event->member && event->member->id < config->size;
        if (event->kind == RG__EVENT__KIND__EXCLUDED && is_about_founder && event->sequence > after)
            report->task_may_be_gone[event->member->id / run_config_founders(config)] = true;
    }
    while (report->reporting_task < config->task_map.tasks &&
           report->task_may_be_gone[report->reporting_task])
        report->reporting_task++;
}

static bool reports_group_events(const struct run_report *report)
{
    const struct task_map *task_map = &report->config->task_map;
    return !task_map->under_slurm || report->reporting_task == task_map->rank ||
           report->reporting_task == task_map->tasks;
}

static void say_of_group(struct run_report *report, const char *text)
{
    if (reports_group_events(report))
        console_add_line(&report->console, STDERR_FILENO, "regroup: ", text, strlen(text));
}

static void say(struct run_report *report, const char *text)
{
    const struct task_map *map = &report->config->task_map;
    struct fixed_text label = text_format("regroup: ");
    if (task_map_is_multi_task(map))
        label = text_format("regroup: %s: ", task_map_node_name(map, map->own).text);
    console_add_line(&report->console, STDERR_FILENO, label.text, text, strlen(text));
}

/* Consumes the fields. */
static void emit(struct run_report *report, const char *type, json_t *fields)
{
    json_t *record = allocated(json_pack("{ss}", "type", type));
    check_allocation(json_object_update(record, fields) == 0);
    json_decref(fields);
    char *line = json_into_line(record);
    console_add_line(&report->console, STDOUT_FILENO, "", line, strlen(line));
    free(line);
}

void report_job(struct run_report *report)
{
    const struct run_config *config = report->config;
    bool is_private = run_config_has_private_daemon(config);
    if (config->json)
        emit(report, "job",
             json_pack("{ss si so sb si si}", "group", config->name, "size", (int)config->size, "socket",
                       json_from_text(config->socket), "private", is_private, "task",
                       (int)config->task_map.rank, "tasks", (int)config->task_map.tasks));
    else if (is_private && reports_group_events(report))
        say(report,
            text_format("started a private daemon; see 'regroup status --socket %s'", config->socket).text);
}

void report_vital_host(struct run_report *report)
{
    const struct task_map *map = &report->config->task_map;
    if (!run_config_has_own_cluster(report->config) || map->hosts.count != 2 || !reports_group_events(report))
        return;
    uint32_t vital = task_map_vital_host(map);
    assert(vital != NO_HOST); /* the voters are odd in number */
    report_notice(
        report,
        "this job cannot survive the loss of %s, only that of %s; it takes three nodes to survive any",
        map->hosts.names[vital], map->hosts.names[1 - vital]);
}

void report_return(struct run_report *report)
{
    const struct run_job *job = report->job;
    if (report->config->json)
        emit(report, "return",
             json_pack("{si si}", "count", (int)job->restarts, "newcomers", (int)job->process_count));
    else if (job->process_count > 0)
        report_notice(report,
                      "the job runs already, so this task comes back to it with %" PRIu32 " newcomer%s",
                      job->process_count, plural_s(job->process_count));
    else
        report_notice(report, "this task has come back to a start of the job that cannot go on");
}

static json_t *json_from_id(uint32_t id)
{
    return id == NO_ID ? json_null() : json_integer(id);
}

/* Consumes the fields, and adds who they are about. */
static void emit_about(struct run_report *report, const char *type, const struct job_process *process,
                       json_t *fields)
{
    json_t *record = allocated(json_object());
    json_put(record, "member", json_from_id(process->id));
    if (process->newcomer)
        json_put(record, "newcomer", json_integer(process->newcomer));
    check_allocation(json_object_update(record, fields) == 0);
    json_decref(fields);
    emit(report, type, record);
}

void report_started(struct run_report *report, const struct job_process *process)
{
    if (report->config->json)
        emit_about(report, "started", process, json_pack("{si}", "pid", (int)process->pid));
    else if (process->restarts > 0)
        report_notice(report, "started %s (pid %d)", job_process_name(process).text, (int)process->pid);
}

void report_admission(struct run_report *report, const struct job_process *process, uint32_t id)
{
    if (report->config->json)
        emit_about(report, "admitted", process,
                   json_pack("{so si}", "member", json_from_id(id), "pid", (int)process->pid));
    else
        report_notice(report, "%s is now member %" PRIu32, job_process_name(process).text, id);
}

static void emit_line(struct run_report *report, const struct output_line *line)
{
    json_t *text = json_from_bytes(line->text, line->length);
    if (line->source == FROM_DAEMON) {
        emit(report, "daemon_log", json_pack("{so}", "text", text));
        return;
    }
    const struct job_process *process = &report->job->processes[line->source];
    const char *stream = line->stream == STDOUT_FILENO ? "stdout" : "stderr";
    if (line->end == LINE_DRAFT)
        emit_about(report, "progress", process, json_pack("{ss so}", "stream", stream, "text", text));
    else
        emit_about(
            report, "output", process,
            json_pack("{ss so sb}", "stream", stream, "text", text, "partial", line->end == LINE_TOO_LONG));
}

static bool sets_log_level(const struct run_config *config)
{
    for (size_t i = 0; i < config->setting_count; i++)
        if (strncasecmp(config->settings[i], "log_level=", strlen("log_level=")) == 0)
            return true;
    return false;
}

/* Notes a warning of the private daemon's, and says whether to keep it from the user. Most warnings repeat an
 * event, or tell of a voter that has yet to start. But a wrong key needs the user. */
static bool hold_back_warning(struct run_report *report, const struct output_line *line)
{
    struct fixed_text whole = text_format("%.*s", (int)line->length, line->text);
    const char *warning = strstr(whole.text, DAEMON_WARNING);
    if (!warning || sets_log_level(report->config))
        return false;
    report->daemon_warning = text_format("%s", warning + strlen(DAEMON_WARNING));
    return !strstr(warning, "wrong key");
}

void report_label(const struct run_report *report, uint32_t source, char label[LABEL_BYTES])
{
    *label = '\0';
    if (source == FROM_DAEMON || report->config->json)
        return;
    const struct job_process *process = &report->job->processes[source];
    if (process->id == NO_ID)
        snprintf(label, LABEL_BYTES, "[+%" PRIu32 "] ", process->newcomer);
    else
        snprintf(label, LABEL_BYTES, "[%" PRIu32 "] ", process->id);
}

/* For the lines that have no label. */
static void take_line(void *context, const struct output_line *line)
{
    struct run_report *report = context;
    if (line->source == FROM_DAEMON && hold_back_warning(report, line))
        return;
    if (report->config->json)
        emit_line(report, line);
    else
        console_add_line(&report->console, line->stream, "[regroupd] ", line->text, line->length);
}

struct job_outcome report_make_log_folder(struct run_report *report)
{
    const struct run_config *config = report->config;
    if (!log_files_are_wanted(config) || *report->log_folder.path)
        return OUTCOME_OK;
    if (!log_folder_make(&report->log_folder, config))
        return make_outcome(CODE_USAGE,
                            text_format("cannot write into --log-dir '%.200s': %m", config->log_dir));
    if (config->json)
        emit(report, "logs", json_pack("{so}", "folder", json_from_text(report->log_folder.path)));
    else
        report_notice(report, "keeping the members' output in %s", report->log_folder.path);
    return OUTCOME_OK;
}

void report_log_failure(struct run_report *report, const char *path, int error)
{
    report_notice(report, "cannot write %s: %s; the job goes on, and will exit with 1", path,
                  strerror(error));
    if (!report->console.write_error)
        report->console.write_error = error;
}

/* All that 'regroup why' would say, since a private daemon's history ends with the job. */
static void say_exclusion(struct run_report *report, const Rg__Event *event)
{
    say_of_group(report, describe_event(event).text);
    struct fixed_text details =
        text_format("  %s (%s, epoch %" PRIu32 ", limit: %s)", rule_meaning(event->rule),
                    timestamp_local(event->time_us).text, event->epoch, describe_limit(event->limit).text);
    say_of_group(report, details.text);
}

void report_event(struct run_report *report, const Rg__Event *event)
{
    if (report->config->json)
        emit(report, "event", json_from_event(event));
    else if (event->kind == RG__EVENT__KIND__EXCLUDED)
        say_exclusion(report, event);
    else if (event->kind != RG__EVENT__KIND__LEFT) /* which is how every member ends */
        say_of_group(report, text_format("%s %s", event->group, describe_event(event).text).text);
}

void report_notice(struct run_report *report, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    struct fixed_text notice = text_vformat(format, values);
    va_end(values);
    if (report->config->json)
        emit(report, "notice", json_pack("{so}", "text", json_from_text(notice.text)));
    else
        say(report, notice.text);
}

static void emit_exit(struct run_report *report, const struct job_process *process)
{
    int status = process->wait_status;
    json_t *code = json_null();
    json_t *signal_number = json_null();
    if (WIFSIGNALED(status))
        signal_number = json_integer(WTERMSIG(status));
    else
        code = json_integer(WEXITSTATUS(status));
    emit_about(report, "exit", process,
               json_pack("{si so so}", "pid", (int)process->pid, "code", code, "signal", signal_number));
}

void report_exit(struct run_report *report, const struct job_process *process)
{
    if (report->config->json)
        emit_exit(report, process);
    else if (process->wait_status != 0)
        report_notice(report, "%s (pid %d) %s", job_process_name(process).text, (int)process->pid,
                      describe_exit(process->wait_status).text);
}

static void emit_summary(struct run_report *report, const struct job_outcome *outcome)
{
    json_t *finished = json_array();
    json_t *excluded = json_array();
    json_t *removed = json_array();
    for (uint32_t i = 0; i < report->job->process_count; i++) {
        const struct job_process *process = &report->job->processes[i];
        if (job_process_has_finished(process))
            json_append(finished, json_integer(process->id));
        if (process->excluded_by)
            json_append(excluded, json_integer(process->id));
        if (process->removed_by)
            json_append(removed, json_integer(process->id));
    }
    json_t *summary =
        allocated(json_pack("{ss sb si ss so so so}", "group", report->config->name, "ok",
                            outcome->code == CODE_OK, "code", outcome->code, "reason", outcome->reason.text,
                            "finished", finished, "excluded", excluded, "removed", removed));
    const struct job_goodput *goodput = &report->job->past.goodput;
    if (goodput_is_known(goodput)) {
        json_put(summary, "failures", json_integer(goodput->failures));
        json_put(summary, "lost_ms", json_real((double)goodput->lost_us / 1e3));
        json_put(summary, "elapsed_ms", json_real((double)goodput_elapsed_us(goodput) / 1e3));
        json_put(summary, "goodput", json_real(goodput_share(goodput)));
    }
    emit(report, "summary", summary);
}

static void say_goodput(struct run_report *report, const struct job_outcome *outcome)
{
    const struct job_goodput *goodput = &report->job->past.goodput;
    if (!goodput_is_known(goodput))
        return;
    struct fixed_text line =
        text_format("%s: %" PRIu32 " failure%s, %s lost of %s, goodput %.1f%%", report->config->name,
                    goodput->failures, plural_s(goodput->failures), describe_span(goodput->lost_us).text,
                    describe_span(goodput_elapsed_us(goodput)).text, 100 * goodput_share(goodput));
    /* What a failed job had not saved is gone too, and regroup cannot tell how much that is. */
    if (outcome->code != CODE_OK)
        line = text_format("%s until it stopped", line.text);
    if (goodput->planned_us > 0)
        line = text_format("%s; planned changes took %s of the lost time", line.text,
                           describe_span(goodput->planned_us).text);
    say_of_group(report, line.text);
}

void report_summary(struct run_report *report, const struct job_outcome *outcome)
{
    if (report->config->json) {
        emit_summary(report, outcome);
        return;
    }
    if (outcome->code != CODE_OK || report->outcome_is_news || !job_all_members_finished(report->job))
        say(report, outcome->reason.text);
    say_goodput(report, outcome);
}
