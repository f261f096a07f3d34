/* What has happened while this daemon was the coordinator. No event is counted by two daemons, so their
 * counts can be added up. Zeroed counters are empty. */
#ifndef DAEMON_CORE_METRICS_COUNTERS_H
#define DAEMON_CORE_METRICS_COUNTERS_H

#include "proto/lost_time.h"
#include "view.pb-c.h"

enum { COUNTED_KINDS_MAX = 32, BUCKET_COUNT = 18 };

enum timed_phase { TIMED_FENCE, TIMED_DECIDE, TIMED_REBUILD, TIMED_PHASE_COUNT };

extern const uint64_t bucket_bounds_us[BUCKET_COUNT];

struct duration_histogram {
    uint64_t within[BUCKET_COUNT]; /* how many took no longer than each bound */
    uint64_t count, sum_us;
};

struct metrics_counters {
    uint64_t takeovers;                     /* times that this daemon became the coordinator */
    uint64_t epochs;                        /* views that were stored */
    uint64_t events[COUNTED_KINDS_MAX];     /* by kind */
    uint64_t exclusions[COUNTED_KINDS_MAX]; /* by rule */
    struct duration_histogram phases[TIMED_PHASE_COUNT];

    /* Of the lost times that were not planned. */
    struct duration_histogram recoveries;
    uint64_t lost_us[LOST_PHASE_COUNT];
    uint64_t lost_gpu_us[COUNTED_KINDS_MAX]; /* by rule */

    uint64_t planned_gpu_us;
};

void counters_see_event(struct metrics_counters *counters, const Rg__Event *event);

#endif
