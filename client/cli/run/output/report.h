/* All that 'regroup run' prints about a job, for people or as JSON. It is queued in the console. */
#ifndef CLIENT_CLI_RUN_OUTPUT_REPORT_H
#define CLIENT_CLI_RUN_OUTPUT_REPORT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "client.pb-c.h"
#include "client/cli/output/fixed_text.h"
#include "client/cli/run/config/run_config.h"
#include "client/cli/run/core/job.h"
#include "client/cli/run/core/job_process.h"
#include "client/cli/run/output/console.h"
#include "client/cli/run/output/log_files.h"

#define FROM_DAEMON UINT32_MAX

struct run_report {
    const struct run_config *config;
    const struct run_job *job;
    struct run_console console;
    struct log_folder log_folder;
    struct fixed_text daemon_warning; /* the private daemon's latest, which may explain a failed start */

    bool outcome_is_news; /* it is told even if it is a success */

    /* srun merges the tasks' output, so there only one task prints the group's events. */
    bool *task_may_be_gone; /* by rank: one of its founders was excluded */
    uint32_t
        reporting_task; /* the first that is not marked so; if all are, the count of tasks, and all print */
};

/* The report must not move from then on. */
void report_init(struct run_report *report, const struct run_job *job);
void report_free(struct run_report *report);

/* Call it before any of the events after that sequence is reported, so that the loss of the reporting task is
 * told by the next. */
void report_choose_reporting_task(struct run_report *report, const Rg__Events *page, uint64_t after);

void report_job(struct run_report *report);

/* Says nothing unless the job has private daemons on two nodes. */
void report_vital_host(struct run_report *report);

void report_return(struct run_report *report);
void report_started(struct run_report *report, const struct job_process *process);

/* Call it before the job notes the admission, so that the process still has its old name. */
void report_admission(struct run_report *report, const struct job_process *process, uint32_t id);

/* What goes before each line of a child's. It is empty if the report words those lines itself. */
void report_label(const struct run_report *report, uint32_t source, char label[LABEL_BYTES]);

/* Makes the folder for the log files, if they are wanted and it has not been made. */
struct job_outcome report_make_log_folder(struct run_report *report);

/* The job goes on, but its output is not whole, which fails it in the end. */
void report_log_failure(struct run_report *report, const char *path, int error);

void report_event(struct run_report *report, const Rg__Event *event);
__attribute__((format(printf, 2, 3))) void report_notice(struct run_report *report, const char *format, ...);
void report_exit(struct run_report *report, const struct job_process *process);

/* For people it gives the outcome unless all went well, and then the goodput. */
void report_summary(struct run_report *report, const struct job_outcome *outcome);

#endif
