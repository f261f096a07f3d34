/* How many GPUs a member would see. A child asks the CUDA driver, which may take long or block for ever, and
 * which must not be initialised in the process that the members are forked from. */
#ifndef CLIENT_CLI_RUN_PROCESS_GPU_COUNT_H
#define CLIENT_CLI_RUN_PROCESS_GPU_COUNT_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum { GPU_COUNT_WAIT_MS = 60000 }; /* after that the job goes on as if there were no GPUs */

/* Returns the child, or 0 if there can be no GPU. The child closes guard_fd, unless that is -1. */
pid_t gpu_count_start(int guard_fd);

/* 0 if the child could not tell. */
uint32_t gpu_count_from(int wait_status);

/* Starts the child and waits for it. False if it has not answered within GPU_COUNT_WAIT_MS. */
bool gpu_count_await(uint32_t *count);

#endif
