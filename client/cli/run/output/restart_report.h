/* What 'regroup run' prints when it starts the whole job again. */
#ifndef CLIENT_CLI_RUN_OUTPUT_RESTART_REPORT_H
#define CLIENT_CLI_RUN_OUTPUT_RESTART_REPORT_H

#include "client/cli/run/output/report.h"

/* Call it once the job has been set up for the new start. */
void report_restart(struct run_report *report, const char *cause);

#endif
