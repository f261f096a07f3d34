/* Where no process may join: on a drained node, and on a GPU that is marked as failed. Nor may a new job
 * start on a quarantined node. Each function writes
 * why only if it returns true. */
#ifndef DAEMON_CORE_COORDINATOR_ADMISSION_RESTRICTIONS_H
#define DAEMON_CORE_COORDINATOR_ADMISSION_RESTRICTIONS_H

#include "daemon/core/coordinator/model/context.h"

bool restrictions_bar_node(const struct coordinator *coordinator, const char *node, char why[TEXT_BYTES_MAX]);

bool restrictions_bar_founder(const struct coordinator *coordinator, const char *node,
                              const Rg__ForwardedJoin *founder, char why[TEXT_BYTES_MAX]);

/* gpu is as a join gives it, and may be empty. */
bool restrictions_bar_gpu(const struct coordinator *coordinator, const char *node, const char *gpu,
                          char why[TEXT_BYTES_MAX]);

#endif
