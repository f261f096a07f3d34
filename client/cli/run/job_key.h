/* The key of a job's own daemons: an HMAC, under a secret of the user's, of all that the tasks must agree on.
 * So tasks that disagree, and those of different jobs, cannot link up. */
#ifndef CLIENT_CLI_RUN_JOB_KEY_H
#define CLIENT_CLI_RUN_JOB_KEY_H

#include "client/cli/run/plan.h"

#define JOB_KEY_FILE "key"
#define JOB_KEY_VARIABLE "REGROUP_KEY"

/* Writes it into the plan's folder, and notes in the plan where the secret came from: the given file, else
 * the variable, else a file in the home folder, which is made if it is missing. Complains of a failure. */
bool job_key_write(const char *given_file, struct plan *plan);

#endif
