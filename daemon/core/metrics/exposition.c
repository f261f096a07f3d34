#include "daemon/core/metrics/exposition.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "daemon/core/base.h"
#include "proto/envelope.h"
#include "proto/rules.h"
#include "proto/text.h"

/* The text as it grows. */
struct metrics_text {
    char *text;
    size_t size, room;
    const char *family; /* the name of the metric whose series are being written */
};

struct label_value {
    char text[2 * NAME_BYTES_MAX + 1];
};

static __attribute__((format(printf, 2, 3))) void put(struct metrics_text *out, const char *format, ...)
{
    enum { PIECE_BYTES_MAX = 1024 };
    if (out->room - out->size < PIECE_BYTES_MAX) {
        out->room = 2 * out->room + PIECE_BYTES_MAX;
        out->text = reallocate(out->text, out->room, 1);
    }
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(out->text + out->size, PIECE_BYTES_MAX, format, arguments);
    va_end(arguments);
    out->size += strlen(out->text + out->size);
}

/* Names are checked where they enter the daemon. Even one that was not cannot break out of its label. */
static struct label_value escape(const char *name)
{
    char printable[NAME_BYTES_MAX + 1];
    text_copy_printable(printable, sizeof printable, name);
    struct label_value value = {""};
    char *end = value.text;
    for (const char *at = printable; *at; at++) {
        if (*at == '"' || *at == '\\')
            *end++ = '\\';
        *end++ = *at;
    }
    return value;
}

static void begin_family(struct metrics_text *out, const char *type, const char *name, const char *help)
{
    out->family = name;
    put(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void put_single(struct metrics_text *out, const char *type, const char *name, double value,
                       const char *help)
{
    begin_family(out, type, name, help);
    put(out, "%s %.15g\n", name, value);
}

static void put_labelled(struct metrics_text *out, const char *label, const char *word, uint64_t value)
{
    put(out, "%s{%s=\"%s\"} %" PRIu64 "\n", out->family, label, word, value);
}

/* phase may be NULL. */
static void put_histogram(struct metrics_text *out, const char *phase,
                          const struct duration_histogram *histogram)
{
    char before_bound[32] = "", alone[32] = "";
    if (phase) {
        snprintf(before_bound, sizeof before_bound, "phase=\"%s\",", phase);
        snprintf(alone, sizeof alone, "{phase=\"%s\"}", phase);
    }
    for (size_t i = 0; i < BUCKET_COUNT; i++)
        put(out, "%s_bucket{%sle=\"%g\"} %" PRIu64 "\n", out->family, before_bound,
            (double)bucket_bounds_us[i] / 1e6, histogram->within[i]);
    put(out, "%s_bucket{%sle=\"+Inf\"} %" PRIu64 "\n", out->family, before_bound, histogram->count);
    put(out, "%s_sum%s %.6f\n", out->family, alone, (double)histogram->sum_us / 1e6);
    put(out, "%s_count%s %" PRIu64 "\n", out->family, alone, histogram->count);
}

static void put_labelled_seconds(struct metrics_text *out, const char *label, const char *word, uint64_t us)
{
    put(out, "%s{%s=\"%s\"} %.6f\n", out->family, label, word, (double)us / 1e6);
}

static bool can_exclude(size_t rule)
{
    return rule != RG__RULE__RULE_LEFT && rule != RG__RULE__RULE_ENDED;
}

static void put_lost_time(struct metrics_text *out, const struct metrics_counters *counters)
{
    begin_family(out, "histogram", "regroup_recovery_seconds",
                 "Time from a group's last commit before a failure to its first new step.");
    put_histogram(out, NULL, &counters->recoveries);
    begin_family(out, "counter", "regroup_lost_seconds_total", "The same time, by phase.");
    for (enum lost_phase phase = 0; phase < LOST_PHASE_COUNT; phase++)
        put_labelled_seconds(out, "phase", lost_phase_name(phase), counters->lost_us[phase]);

    begin_family(out, "counter", "regroup_lost_gpu_seconds_total",
                 "Lost time times the group's size, by the rule of the failure, or for a planned change.");
    for (size_t rule = 0; rule < rg__rule__descriptor.n_values && rule < COUNTED_KINDS_MAX; rule++)
        if (can_exclude(rule))
            put_labelled_seconds(out, "cause", lost_time_cause(MESSAGE(LostTime, lost_time, .rule = rule)),
                                 counters->lost_gpu_us[rule]);
    put_labelled_seconds(out, "cause", "planned", counters->planned_gpu_us);
}

/* Every series is there from the start, since increase() misses the event that creates one. */
static void put_counters(struct metrics_text *out, const struct metrics_counters *counters)
{
    put_single(out, "counter", "regroup_takeovers_total", counters->takeovers,
               "Times that this daemon became the coordinator.");
    put_single(out, "counter", "regroup_epochs_total", counters->epochs,
               "Views committed under this coordinator.");
    begin_family(out, "counter", "regroup_events_total", "Events under this coordinator.");
    for (size_t kind = 1; kind < rg__event__kind__descriptor.n_values && kind < COUNTED_KINDS_MAX; kind++)
        put_labelled(out, "kind", event_kind_name(kind), counters->events[kind]);
    begin_family(out, "counter", "regroup_exclusions_total",
                 "Members excluded under this coordinator, other than by plan.");
    for (size_t rule = 1; rule < rg__rule__descriptor.n_values && rule < COUNTED_KINDS_MAX; rule++)
        if (can_exclude(rule))
            put_labelled(out, "rule", rule_name(rule), counters->exclusions[rule]);

    static const char *const phases[TIMED_PHASE_COUNT] = {"fence", "decide", "rebuild"};
    begin_family(out, "histogram", "regroup_recovery_phase_seconds",
                 "Time in each phase from hearing of a failure or a change to a rebuilt group.");
    for (size_t phase = 0; phase < TIMED_PHASE_COUNT; phase++)
        put_histogram(out, phases[phase], &counters->phases[phase]);
    put_lost_time(out, counters);
}

static void put_cluster(struct metrics_text *out, const struct cluster_figures *figures)
{
    static const char *const node_states[NODE_STATES] = {NULL, "up", "down", "lost"};
    static const char *const group_states[GROUP_STATES] = {NULL, "forming", "running", "recovering",
                                                           "waiting"};
    begin_family(out, "gauge", "regroup_nodes", "Nodes that the coordinator knows.");
    for (size_t state = 1; state < NODE_STATES; state++)
        put_labelled(out, "state", node_states[state], figures->nodes[state]);
    begin_family(out, "gauge", "regroup_voters", "The voters among the nodes.");
    for (size_t state = 1; state < NODE_STATES; state++)
        put_labelled(out, "state", node_states[state], figures->voters[state]);
    begin_family(out, "gauge", "regroup_groups", "Groups of all users.");
    for (size_t state = 1; state < GROUP_STATES; state++)
        put_labelled(out, "state", group_states[state], figures->groups[state]);
    put_single(out, "gauge", "regroup_drained_nodes", figures->drained_nodes, "Nodes that take no members.");
    put_single(out, "gauge", "regroup_failed_gpus", figures->failed_gpus, "GPUs that are marked as failed.");
    put_single(out, "gauge", "regroup_members", figures->members, "Members of formed groups.");
    put_single(out, "gauge", "regroup_spares", figures->spares, "Newcomers that wait for a place.");
    put_single(out, "gauge", "regroup_stragglers", figures->stragglers,
               "Members that are much slower than their group's median.");
    put_single(out, "gauge", "regroup_stalled_groups", figures->stalled_groups,
               "Groups that have waited for longer than stall_notice.");
    put_single(out, "gauge", "regroup_longest_stall_seconds", (double)figures->longest_stall_ms / 1000,
               "How long the longest of those has waited.");
}

static void put_quarantines(struct metrics_text *out, const struct cluster_figures *figures)
{
    put_single(out, "gauge", "regroup_quarantined_nodes", figures->quarantined_count,
               "Nodes that keep failing, and take no new job.");
    begin_family(out, "gauge", "regroup_quarantine_failures", "The failures on record of each of those.");
    for (size_t i = 0; i < figures->quarantined_count; i++) {
        const Rg__NodeRecord *record = figures->quarantined[i];
        for (size_t rule = 1; rule < rg__rule__descriptor.n_values; rule++) {
            size_t count = 0;
            for (size_t j = 0; j < record->n_failures; j++)
                count += record->failures[j]->rule == rule;
            if (count > 0)
                put(out, "%s{node=\"%s\",rule=\"%s\",bars=\"%s\"} %zu\n", out->family,
                    escape(record->node).text, rule_name(rule), record->bars_everybody ? "everybody" : "some",
                    count);
        }
    }
}

static void put_groups(struct metrics_text *out, const struct cluster_figures *figures)
{
    static const struct {
        const char *name, *help;
        double per_unit;
    } families[FIGURE_COUNT] = {
        [FIGURE_MEMBERS] = {"regroup_group_members", "The group's size.", 1},
        [FIGURE_EPOCH] = {"regroup_group_epoch", "The number of the group's view.", 1},
        [FIGURE_STEP] = {"regroup_group_step", "The steps that the group has committed.", 1},
        [FIGURE_STRAGGLERS] = {"regroup_group_stragglers", "The group's stragglers.", 1},
        [FIGURE_STALL_MS] = {"regroup_group_stall_seconds", "How long the group has been stalled, or 0.",
                             1000},
    };
    for (size_t figure = 0; figure < FIGURE_COUNT; figure++) {
        begin_family(out, "gauge", families[figure].name, families[figure].help);
        for (size_t i = 0; i < figures->listed_count; i++) {
            const struct group_figures *group = &figures->listed[i];
            put(out, "%s{uid=\"%" PRIu32 "\",group=\"%s\"} %.15g\n", out->family, group->uid,
                escape(group->name).text, (double)group->figures[figure] / families[figure].per_unit);
        }
    }
    put_single(out, "gauge", "regroup_unlisted_groups", figures->unlisted_count,
               "Formed groups past the bound on those with series of their own.");
}

char *exposition_write(const struct metrics_input *readings)
{
    struct metrics_text out = {0};
    begin_family(&out, "gauge", "regroup_daemon_info", "This daemon's node and version.");
    put(&out, "%s{node=\"%s\",version=\"" REGROUP_VERSION "\"} 1\n", out.family, escape(readings->node).text);
    put_single(&out, "gauge", "regroup_quorum", readings->term != 0,
               "1 if this daemon is in touch with a coordinator.");
    put_single(&out, "gauge", "regroup_term", readings->term, "That coordinator's term, or 0.");
    put_single(&out, "gauge", "regroup_is_voter", readings->is_voter, "1 if this node is among the voters.");
    put_single(&out, "gauge", "regroup_is_coordinator", readings->figures != NULL,
               "1 if this daemon is the coordinator.");
    if (readings->counters)
        put_counters(&out, readings->counters);
    if (readings->figures) {
        put_cluster(&out, readings->figures);
        put_quarantines(&out, readings->figures);
    }
    if (readings->figures && readings->per_group)
        put_groups(&out, readings->figures);
    return out.text;
}
