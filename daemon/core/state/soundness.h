/* Whether what was read from the log has all of its parts, and within their bounds. A checksum shows only
 * that some daemon wrote it. */
#ifndef DAEMON_CORE_STATE_SOUNDNESS_H
#define DAEMON_CORE_STATE_SOUNDNESS_H

#include <stdbool.h>

#include "log.pb-c.h"

bool entry_is_sound(const Rg__Entry *entry);
bool snapshot_is_sound(const Rg__Snapshot *snapshot);

#endif
