/* Reads a LostTime message, for the daemon's log and metrics and for the commands. */
#ifndef PROTO_LOST_TIME_H
#define PROTO_LOST_TIME_H

#include <stdint.h>

#include "view.pb-c.h"

/* In the order in which a recovery passes them. view.proto says where each ends. */
enum lost_phase {
    LOST_NOTICING,
    LOST_AGREEING,
    LOST_WAITING,
    LOST_REBUILDING,
    LOST_RESTORING,
    LOST_REPEATING,
    LOST_PHASE_COUNT
};

/* As JSON, metrics and text show it. */
const char *lost_phase_name(enum lost_phase phase);

uint64_t lost_time_phase_us(const Rg__LostTime *lost, enum lost_phase phase);
void lost_time_add(Rg__LostTime *lost, enum lost_phase phase, uint64_t us);
uint64_t lost_time_total_us(const Rg__LostTime *lost);

/* The name of its rule. Without one it is "change" if it was planned, and otherwise "trouble": a collective
 * or a build failed, and nobody was to blame. */
const char *lost_time_cause(const Rg__LostTime *lost);

#endif
