/* Carries out what core/eviction.h asks for. */
#ifndef CLIENT_CLI_RUN_SUPERVISOR_EVICTING_H
#define CLIENT_CLI_RUN_SUPERVISOR_EVICTING_H

#include <stdint.h>

#include "client/cli/run/supervisor/loop.h"

/* Returns when to call it again, which is now if the job has come to stop. */
int64_t evicting_tick(struct run_supervisor *self);

#endif
