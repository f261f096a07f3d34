/* The files of --log-dir: DIR/GROUP_XXXXXX/attempt_RESTARTS/LOCAL_RANK/stdout.log and stderr.log. */
#ifndef CLIENT_CLI_RUN_OUTPUT_LOG_FILES_H
#define CLIENT_CLI_RUN_OUTPUT_LOG_FILES_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "client/cli/run/config/run_config.h"

/* This task's own, so that no other task and no other run of the command writes into it. */
struct log_folder {
    char path[PATH_MAX]; /* empty until it has been made */
};

/* One stream of one process. */
struct log_file {
    char *path; /* NULL if it has none, and then the rest means nothing */
    int fd;     /* -1 if it could not be opened */
    bool has_failed;
};

/* torchrun takes /dev/null for none. */
bool log_files_are_wanted(const struct run_config *config);

/* These return false with errno set. */

/* Makes the folder, and --log-dir with its parents. */
bool log_folder_make(struct log_folder *folder, const struct run_config *config);

/* Opens a new file. A replacement has its predecessor's local rank, and gets stdout.1.log, and so on. */
bool log_file_open(struct log_file *file, const struct log_folder *folder, uint32_t job_restarts,
                   uint32_t local_rank, int stream);

bool log_file_write(const struct log_file *file, const char *bytes, size_t length);

/* A file system on a network may tell only now that a write has failed. */
bool log_file_close(struct log_file *file);

void log_file_free(struct log_file *file);

#endif
