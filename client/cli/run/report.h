/* All that 'regroup run' prints about a job, for people or as JSON. */
#ifndef CLIENT_CLI_RUN_REPORT_H
#define CLIENT_CLI_RUN_REPORT_H

#include "client/cli/run/console.h"
#include "client/cli/run/job.h"

#define FROM_DAEMON UINT32_MAX

struct report {
    const struct plan *plan;
    const struct job *job;
    struct console console;
    struct phrase daemon_warning; /* the latest that was held back */
    bool *task_is_hit;            /* by rank: one of its founders was excluded, so it may be gone */
    uint32_t teller;              /* the first task that is not hit */
};

struct line {
    uint32_t member; /* its index in the job, or FROM_DAEMON */
    int stream;      /* STDOUT_FILENO or STDERR_FILENO */
    const char *text;
    size_t length;
    bool partial; /* too long: the stream's next line continues it */
};

void report_init(struct report *report, const struct plan *plan, const struct job *job);
void report_free(struct report *report);

/* srun merges the tasks' output, so there only one task tells of each event. Show it a page of events before
 * any is reported. */
void report_foresee(struct report *report, const Rg__Event *event);

void report_job(struct report *report);
void report_started(struct report *report, const struct job_member *member);
void report_admission(struct report *report, const struct job_member *member, uint32_t id);
void report_line(struct report *report, const struct line *line);
void report_event(struct report *report, const Rg__Event *event);
void report_notice(struct report *report, const char *text);
void report_exit(struct report *report, const struct job_member *member);
void report_summary(struct report *report, const struct job *job, const struct verdict *verdict);

#endif
