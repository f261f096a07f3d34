#include "daemon/core/metrics/counters.h"

/* A fence takes under a millisecond on one node, and the repeated work after a restart may take an hour. */
const uint64_t bucket_bounds_us[BUCKET_COUNT] = {
    1000,    2500,    5000,    10000,    25000,    50000,    100000,    250000,    500000,
    1000000, 2500000, 5000000, 10000000, 30000000, 60000000, 300000000, 900000000, 3600000000};

static void observe(struct duration_histogram *histogram, uint64_t us)
{
    for (size_t i = 0; i < BUCKET_COUNT; i++)
        if (us <= bucket_bounds_us[i])
            histogram->within[i]++;
    histogram->count++;
    histogram->sum_us += us;
}

static void count_lost_time(struct metrics_counters *counters, const Rg__LostTime *lost)
{
    uint64_t total_us = lost_time_total_us(lost);
    if (lost->is_planned) {
        counters->planned_gpu_us += total_us * lost->size;
        return;
    }
    observe(&counters->recoveries, total_us);
    for (enum lost_phase phase = 0; phase < LOST_PHASE_COUNT; phase++)
        counters->lost_us[phase] += lost_time_phase_us(lost, phase);
    if ((size_t)lost->rule < COUNTED_KINDS_MAX)
        counters->lost_gpu_us[lost->rule] += total_us * lost->size;
}

void counters_see_event(struct metrics_counters *counters, const Rg__Event *event)
{
    if ((size_t)event->kind < COUNTED_KINDS_MAX)
        counters->events[event->kind]++;
    if (event->kind == RG__EVENT__KIND__EXCLUDED && (size_t)event->rule < COUNTED_KINDS_MAX)
        counters->exclusions[event->rule]++;
    if (event->lost_time)
        count_lost_time(counters, event->lost_time);
    const Rg__Timing *timing = event->timing;
    if (!timing)
        return;
    observe(&counters->phases[TIMED_FENCE], timing->fence_us);
    observe(&counters->phases[TIMED_DECIDE], timing->decide_us);
    observe(&counters->phases[TIMED_REBUILD], timing->rebuild_us);
}
