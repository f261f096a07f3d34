/* The key of a job's own daemons: an HMAC-SHA256, under a secret of the user's, of all that the tasks must
 * agree on. So tasks that disagree, and those of different jobs, cannot link up. The daemon reads the key
 * from a file, since other users can read a command line. */
#ifndef CLIENT_CLI_RUN_CONFIG_JOB_KEY_H
#define CLIENT_CLI_RUN_CONFIG_JOB_KEY_H

#include <stdbool.h>

#include "client/cli/run/config/run_config.h"

#define JOB_KEY_FILE "key"
#define JOB_KEY_VARIABLE "REGROUP_KEY"

/* Writes the key into the private folder, and notes in the config where the secret came from: the given file,
 * else the variable, else a file in the home folder, which is made if it is missing. Prints an error. */
bool job_key_write(const char *given_file, struct run_config *config);

/* The key with which tasks meet, which follows from the secret alone, so that tasks that disagree can tell
 * each other about what. Returns a key file in memory, or -1 after printing an error. */
int job_key_open_for_meeting(const char *given_file, struct run_config *config);

#endif
