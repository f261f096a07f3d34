/* The counters and the cluster's figures, as they appear in the text for Prometheus. */
#include <stdlib.h>

#include "daemon/core/metrics/exposition.h"
#include "proto/envelope.h"
#include "tests/unit/suite.h"

START_TEST(each_phase_lands_in_its_own_buckets)
{
    struct metrics_counters counters = {0};
    Rg__Timing *timing =
        MESSAGE(Timing, timing, .fence_us = 1000, .decide_us = 1001, .rebuild_us = 400000000);
    counters_see_event(&counters,
                       MESSAGE(Event, event, .kind = RG__EVENT__KIND__RECOVERED, .timing = timing));
    char *text = exposition_write(&(struct metrics_input){.node = "a", .counters = &counters});
    assert_contains(text, "phase_seconds_bucket{phase=\"fence\",le=\"0.001\"} 1\n");
    assert_contains(text, "phase_seconds_bucket{phase=\"decide\",le=\"0.001\"} 0\n");
    assert_contains(text, "phase_seconds_bucket{phase=\"decide\",le=\"0.0025\"} 1\n");
    assert_contains(text, "phase_seconds_bucket{phase=\"rebuild\",le=\"300\"} 0\n");
    assert_contains(text, "phase_seconds_bucket{phase=\"rebuild\",le=\"+Inf\"} 1\n");
    free(text);
}

START_TEST(the_time_of_a_recovery_is_all_that_a_failure_has_cost)
{
    struct metrics_counters counters = {0};
    Rg__LostTime *lost = MESSAGE(LostTime, lost_time, .noticing_us = 3000000, .repeating_us = 500000,
                                 .size = 8, .rule = RG__RULE__RULE_SILENT);
    Rg__Event *event = MESSAGE(Event, event, .kind = RG__EVENT__KIND__LOST_TIME, .lost_time = lost);
    counters_see_event(&counters, event);
    event->lost_time = MESSAGE(LostTime, lost_time, .rebuilding_us = 1000000, .size = 2, .is_planned = true);
    counters_see_event(&counters, event);
    char *text = exposition_write(&(struct metrics_input){.node = "a", .counters = &counters});
    assert_contains(text, "regroup_recovery_seconds_sum 3.500000\n");
    assert_contains(text, "regroup_lost_seconds_total{phase=\"noticing\"} 3.000000\n");
    assert_contains(text, "regroup_lost_gpu_seconds_total{cause=\"silent\"} 28.000000\n");
    assert_contains(text, "regroup_lost_gpu_seconds_total{cause=\"planned\"} 2.000000\n");
    free(text);
}

START_TEST(a_planned_removal_is_no_exclusion)
{
    struct metrics_counters counters = {0};
    counters_see_event(
        &counters, MESSAGE(Event, event, .kind = RG__EVENT__KIND__REMOVED, .rule = RG__RULE__RULE_DRAINED));
    char *text = exposition_write(&(struct metrics_input){.node = "a", .counters = &counters});
    assert_contains(text, "regroup_events_total{kind=\"removed\"} 1\n");
    assert_contains(text, "regroup_exclusions_total{rule=\"drained\"} 0\n");
    free(text);
}

START_TEST(a_name_cannot_leave_its_label)
{
    struct cluster_figures figures = {
        .listed_count = 1,
        .listed = {{.uid = 7, .name = "a\"} 1\n\\\x1b\xff", .figures = {[FIGURE_EPOCH] = 3}}}};
    char *text =
        exposition_write(&(struct metrics_input){.node = "a", .figures = &figures, .per_group = true});
    assert_contains(text, "regroup_group_epoch{uid=\"7\",group=\"a\\\"} 1?\\\\??\"} 3\n");
    free(text);
}

RUN_TESTS(NULL, NULL, the_time_of_a_recovery_is_all_that_a_failure_has_cost,
          each_phase_lands_in_its_own_buckets, a_planned_removal_is_no_exclusion,
          a_name_cannot_leave_its_label)
