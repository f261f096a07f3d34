#ifndef DAEMON_CORE_STATE_SNAPSHOT_H
#define DAEMON_CORE_STATE_SNAPSHOT_H

#include "daemon/core/state/state.h"

/* The caller frees the result. */
uint8_t *state_snapshot(const struct state *state, size_t *size);

/* Changes nothing unless it gives RESTORED. */
enum restoration { RESTORED, SNAPSHOT_IS_TOO_NEW, SNAPSHOT_IS_MALFORMED };
enum restoration state_restore(struct state *state, const uint8_t *bytes, size_t size);

#endif
