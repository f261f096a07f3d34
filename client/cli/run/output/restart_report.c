/* Announces a restart, for people or as JSON. */
#include "client/cli/run/output/restart_report.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/errors.h"
#include "client/cli/output/json.h"
#include "client/cli/run/core/restart.h"
#include "proto/text.h"

static void emit_restart(struct run_report *report, const char *cause)
{
    const struct run_job *job = report->job;
    const struct run_config *config = job->config;
    char *line = json_into_line(
        allocated(json_pack("{ss si si si so si si si}", "type", "restart", "count", (int)job->restarts,
                            "used", (int)job->past.restarts_used, "max", (int)config->restarts_max, "cause",
                            json_from_text(cause), "size", (int)config->size, "task",
                            (int)config->task_map.rank, "tasks", (int)config->task_map.tasks)));
    console_add_line(&report->console, STDOUT_FILENO, "", line, strlen(line));
    free(line);
}

static void say_restart(struct run_report *report, const char *cause)
{
    const struct run_job *job = report->job;
    struct fixed_text smaller = NO_TEXT;
    if (job->remaining)
        smaller = text_format(", with %" PRIu32 " of its %" PRIu32 " members", job->config->size,
                              job->launch->size);
    report_notice(report,
                  "starting the job again in %s%s (restart %" PRIu32 "; %" PRIu32 " of %" PRIu32
                  " since it last got further): %s",
                  duration_format(restart_pause_ms(job)).text, smaller.text, job->restarts,
                  job->past.restarts_used, job->config->restarts_max, cause);
}

void report_restart(struct run_report *report, const char *cause)
{
    /* Every task has its members again. But once some tasks are lost, ids no longer show whose member is
     * whose, so all of them print the group's events. */
    uint32_t tasks = report->config->task_map.tasks;
    memset(report->task_may_be_gone, 0, tasks * sizeof *report->task_may_be_gone);
    report->reporting_task = report->job->remaining ? tasks : 0;

    const struct task_map *map = &report->job->config->task_map;
    if (report->config->json)
        emit_restart(report, cause);
    else if (!map->under_slurm || map->rank == 0) /* srun merges the tasks' output */
        say_restart(report, cause);
}
