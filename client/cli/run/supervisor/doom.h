/* Fails a group that cannot get anywhere, as core/repeated_deaths.h and core/shortage.h find it. Its members
 * then hear of that as of any failure, and can save before they exit. */
#ifndef CLIENT_CLI_RUN_SUPERVISOR_DOOM_H
#define CLIENT_CLI_RUN_SUPERVISOR_DOOM_H

#include <stdint.h>

#include "client/cli/run/supervisor/loop.h"

/* Also tells the other tasks this one's news. Call it after every change. Returns when to call it again. */
int64_t doom_tick(struct run_supervisor *self);

#endif
