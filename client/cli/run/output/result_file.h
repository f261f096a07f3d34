/* What a task leaves in --result-dir. srun tells only of the worst task, and a killed one is the worst even
 * if the job went on without it. These do nothing without that option, and print an error on failure. */
#ifndef CLIENT_CLI_RUN_OUTPUT_RESULT_FILE_H
#define CLIENT_CLI_RUN_OUTPUT_RESULT_FILE_H

#include <stdbool.h>

#include "client/cli/run/config/run_config.h"
#include "client/cli/run/core/job.h"

bool result_check_folder(const struct run_config *config);

/* For when a member has left the group, which can then no longer tell whether it finishes. The mark stays
 * unless the task succeeds. */
void result_mark_unfinished(const struct run_config *config);

/* For when the job is started again. */
void result_clear_unfinished(const struct run_config *config);

/* For when a task of several has its part in the job. The mark is a hidden file, which stays unless the task
 * ends with the job's outcome. So a later run can tell that it has missed that, and is no new launch. */
void result_mark_present(const struct run_config *config);

/* The outcome that the other tasks have left since this one was lost. False if there is none. A task that has
 * yet to get its rank from a meeting goes by the mark that names its machine. */
bool result_read_missed(const struct run_config *config, struct job_outcome *outcome);

/* Writes the exit code into a file that is named by the task's rank. */
void result_write(const struct run_config *config, int code);

#endif
