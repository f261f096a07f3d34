/* Prints the text of 'regroup nodes'. A large cluster gets a summary, and a table of only
 * the notable nodes. */
#include "client/cli/output/nodes_text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "client/cli/errors.h"
#include "client/cli/output/describe.h"
#include "client/cli/output/fixed_text.h"
#include "client/cli/output/fold.h"
#include "client/cli/output/node_summary.h"
#include "client/cli/output/sorting.h"
#include "client/cli/owner.h"
#include "proto/rules.h"

/* What there is room for without --all. */
enum {
    ROWS_MAX = 16,         /* with more nodes, the table has only the voters */
    TROUBLED_ROWS_MAX = 8, /* and so many others that are out of touch */
    REASONS_MAX = 8,       /* for drains */
    GPUS_MAX = 8,
    DEGRADED_MAX = 8,
    QUARANTINES_MAX = 8,
};

static const struct {
    const char *label;
    enum screen_colour colour;
} conditions[] = {
    [NODE_LOST] = {"lost", COLOUR_RED},
    [NODE_DOWN] = {"down", COLOUR_RED},
    [NODE_QUARANTINED] = {"quarantined", COLOUR_YELLOW},
    [NODE_WITH_FAILED_GPU] = {"failed GPUs", COLOUR_YELLOW},
    [NODE_DEGRADED] = {"degraded", COLOUR_YELLOW},
    [NODE_DRAINED] = {"drained", COLOUR_YELLOW},
    [NODE_HEALTHY] = {"healthy", COLOUR_GREEN},
};

static enum node_condition worst_condition_of(const Rg__NodeStatus *node)
{
    enum node_condition condition = NODE_LOST;
    while (condition < NODE_HEALTHY && !node_is(node, condition))
        condition++;
    return condition;
}

static bool is_out_of_touch(const Rg__NodeStatus *node)
{
    return node_is(node, NODE_LOST) || node_is(node, NODE_DOWN);
}

/* The worst first, and among equals the voters. */
static int by_concern(const void *left, const void *right)
{
    const Rg__NodeStatus *a = *(Rg__NodeStatus *const *)left;
    const Rg__NodeStatus *b = *(Rg__NodeStatus *const *)right;
    int difference = compare_numbers(worst_condition_of(a), worst_condition_of(b));
    if (difference != 0)
        return difference;
    if (a->voter != b->voter)
        return a->voter ? -1 : 1;
    return strverscmp(a->name, b->name);
}

static int by_drain_reason(const void *left, const void *right)
{
    return strcmp((*(Rg__NodeStatus *const *)left)->drain->reason,
                  (*(Rg__NodeStatus *const *)right)->drain->reason);
}

static void print_quorum(const struct cli_screen *screen, const Rg__Nodes *nodes)
{
    struct quorum_count quorum = count_voters(nodes);
    bool is_at_risk = quorum.up < quorum.voters && quorum.up <= quorum.needed;
    fputs("quorum: ", screen->out);
    screen_coloured(screen, is_at_risk ? COLOUR_RED : COLOUR_NONE, describe_quorum(quorum).text);
    fprintf(screen->out, "\nterm: %" PRIu64 "\n", nodes->term);
}

static void print_summary(const struct cli_screen *screen, const Rg__Nodes *nodes)
{
    for (enum node_condition condition = NODE_LOST; condition <= NODE_HEALTHY; condition++) {
        struct fixed_text summary = summarize_nodes(nodes, condition);
        if (!*summary.text)
            continue;
        screen_coloured(screen, conditions[condition].colour, conditions[condition].label);
        screen_line(screen, ": %s", summary.text);
    }
}

static const char *role_of(const Rg__NodeStatus *node)
{
    if (node->coordinator)
        return "coordinator";
    if (node->voter)
        return "voter";
    return "-";
}

struct column_widths {
    int name;
    int address; /* 0 if no labels follow it */
};

static struct column_widths measure(Rg__NodeStatus *const *rows, size_t count)
{
    struct column_widths widths = {.name = strlen("NODE"), .address = strlen("ADDRESS")};
    bool has_labels = false;
    for (size_t i = 0; i < count; i++) {
        widths.name = MAX(widths.name, (int)strnlen(rows[i]->name, NAME_BYTES_MAX));
        widths.address = MAX(widths.address, (int)strnlen(rows[i]->address, ADDRESS_BYTES_MAX));
        has_labels |= *rows[i]->labels != '\0';
    }
    if (!has_labels)
        widths.address = 0;
    return widths;
}

static void print_row(const struct cli_screen *screen, const Rg__NodeStatus *node,
                      struct column_widths widths)
{
    struct fixed_text heard = text_format("now");
    if (is_out_of_touch(node))
        heard = describe_age(0, (int64_t)(node->silent_ms * 1000));
    const char *address = *node->address ? node->address : "-";
    struct fixed_text row = text_format("%-*s  %-5s  %-11s  %7" PRIu32 "  %-11s  %-*s", widths.name,
                                        node->name, node_state_name(node->state), role_of(node),
                                        node->members, heard.text, widths.address, address);
    if (widths.address > 0)
        row = text_format("%s  %s", row.text, *node->labels ? node->labels : "-");
    enum node_condition condition = worst_condition_of(node);
    screen_coloured(screen, condition == NODE_HEALTHY ? COLOUR_NONE : conditions[condition].colour, row.text);
    fputc('\n', screen->out);
}

/* Keeps the voters, and the first of the others that are out of touch. Returns how many that makes. */
static size_t keep_notable(Rg__NodeStatus **rows, size_t count)
{
    size_t kept = 0;
    size_t troubled = 0;
    for (size_t i = 0; i < count; i++) {
        if (rows[i]->voter) {
            rows[kept++] = rows[i];
        } else if (is_out_of_touch(rows[i]) && troubled < TROUBLED_ROWS_MAX) {
            rows[kept++] = rows[i];
            troubled++;
        }
    }
    return kept;
}

static void print_table(const struct cli_screen *screen, const Rg__Nodes *nodes)
{
    size_t count = nodes->n_nodes;
    Rg__NodeStatus **rows = sorted_copy(nodes->nodes, count, sizeof(Rg__NodeStatus *), by_concern);
    if (screen_limit(screen, count, ROWS_MAX) < count)
        count = keep_notable(rows, count);
    struct column_widths widths = measure(rows, count);
    fprintf(screen->out, "\n%-*s  STATE  ROLE         MEMBERS  HEARD        %-*s%s\n", widths.name, "NODE",
            widths.address, "ADDRESS", widths.address > 0 ? "  LABELS" : "");
    for (size_t i = 0; i < count; i++)
        print_row(screen, rows[i], widths);
    screen_omitted(screen, "", nodes->n_nodes - count);
    free(rows);
}

/* One line for nodes that were drained for the same reason, with the time of the latest. */
static void print_drain(const struct cli_screen *screen, Rg__NodeStatus *const *drained, size_t count,
                        int64_t now_us)
{
    const char **names = allocated(calloc(count, sizeof *names));
    const char *reason = drained[0]->drain->reason;
    int64_t latest_us = 0;
    for (size_t i = 0; i < count; i++) {
        names[i] = drained[i]->name;
        latest_us = MAX(latest_us, drained[i]->drain->time_us);
    }
    char *folded = fold_names(names, count, screen->all);
    screen_line(screen, "  %s, %s%s%s", folded, describe_age(latest_us, now_us).text, *reason ? ": " : "",
                reason);
    free(folded);
    free(names);
}

static void print_drained(const struct cli_screen *screen, const Rg__Nodes *nodes, int64_t now_us)
{
    Rg__NodeStatus **drained = allocated(calloc(nodes->n_nodes + 1, sizeof(Rg__NodeStatus *)));
    size_t count = 0;
    for (size_t i = 0; i < nodes->n_nodes; i++)
        if (nodes->nodes[i]->drain)
            drained[count++] = nodes->nodes[i];
    if (count > 0)
        fputs("\ndrained nodes, which take no member until 'regroup undrain NODE':\n", screen->out);
    if (!screen->all) /* with --all each node has a line of its own */
        qsort(drained, count, sizeof(Rg__NodeStatus *), by_drain_reason);
    size_t first = 0;
    for (size_t lines = screen_limit(screen, count, REASONS_MAX); lines > 0 && first < count; lines--) {
        size_t end = first + 1;
        while (!screen->all && end < count && by_drain_reason(&drained[first], &drained[end]) == 0)
            end++;
        print_drain(screen, drained + first, end - first, now_us);
        first = end;
    }
    screen_omitted(screen, "  ", count - first);
    free(drained);
}

static void print_failed_gpus(const struct cli_screen *screen, const Rg__Nodes *nodes, int64_t now_us)
{
    size_t count = 0;
    for (size_t i = 0; i < nodes->n_nodes; i++) {
        const Rg__NodeStatus *node = nodes->nodes[i];
        for (size_t j = 0; j < node->n_failed_gpus; j++) {
            const Rg__GpuMark *mark = node->failed_gpus[j];
            count++;
            if (count == 1)
                fputs("\nfailed GPUs, which take no member until 'regroup gpu clear NODE [GPU]':\n",
                      screen->out);
            if (screen_limit(screen, count, GPUS_MAX) == count)
                screen_line(screen, "  %s %s, %s: %s", node->name, mark->gpu,
                            describe_age(mark->time_us, now_us).text, mark->evidence);
        }
    }
    screen_omitted(screen, "  ", count - screen_limit(screen, count, GPUS_MAX));
}

static void print_degraded(const struct cli_screen *screen, const Rg__Nodes *nodes)
{
    size_t count = 0;
    for (size_t i = 0; i < nodes->n_nodes; i++) {
        const Rg__NodeStatus *node = nodes->nodes[i];
        if (!node_is(node, NODE_DEGRADED))
            continue;
        count++;
        if (count == 1)
            fputs("\ndegraded nodes, which take only members that a group cannot do without:\n", screen->out);
        if (screen_limit(screen, count, DEGRADED_MAX) == count)
            screen_line(screen, "  %s: %s", node->name, node->degraded);
    }
    screen_omitted(screen, "  ", count - screen_limit(screen, count, DEGRADED_MAX));
}

static struct fixed_text list_users(const uint32_t *uids, size_t count)
{
    struct fixed_text users = NO_TEXT;
    for (size_t i = 0; i < count; i++)
        text_add_to_list(&users, owner_name(uids[i]).text);
    return users;
}

static void print_quarantine(const struct cli_screen *screen, const Rg__NodeStatus *node, int64_t now_us)
{
    const Rg__NodeRecord *record = node->quarantine;
    struct fixed_text barred = list_users(record->barred_uids, record->n_barred_uids);
    if (!*barred.text)
        barred = text_format("%s", record->bars_everybody ? "everybody" : "other users");
    struct fixed_text labels = *node->labels ? text_format(" (%s)", node->labels) : NO_TEXT;
    screen_line(screen, "  %s%s, %s, for %s:", node->name, labels.text,
                describe_age(record->quarantined_us, now_us).text, barred.text);
    for (size_t i = 0; i < record->n_failures; i++) {
        const Rg__NodeFailure *failure = record->failures[i];
        screen_line(screen, "    %s: %s%s%s", describe_age(failure->time_us, now_us).text,
                    rule_name(failure->rule), failure->n_uids > 0 ? ", with members of " : "",
                    list_users(failure->uids, failure->n_uids).text);
    }
}

static void print_quarantined(const struct cli_screen *screen, const Rg__Nodes *nodes, int64_t now_us)
{
    size_t count = 0;
    for (size_t i = 0; i < nodes->n_nodes; i++) {
        if (!nodes->nodes[i]->quarantine)
            continue;
        count++;
        if (count == 1)
            fputs("\nquarantined nodes, which take no new job until 'regroup undrain NODE':\n", screen->out);
        if (screen_limit(screen, count, QUARANTINES_MAX) == count)
            print_quarantine(screen, nodes->nodes[i], now_us);
    }
    screen_omitted(screen, "  ", count - screen_limit(screen, count, QUARANTINES_MAX));
}

void nodes_text_print(const struct cli_screen *screen, const Rg__Nodes *nodes, int64_t now_us)
{
    print_quorum(screen, nodes);
    if (nodes->n_nodes > ROWS_MAX)
        print_summary(screen, nodes);
    print_table(screen, nodes);
    print_quarantined(screen, nodes, now_us);
    print_degraded(screen, nodes);
    print_drained(screen, nodes, now_us);
    print_failed_gpus(screen, nodes, now_us);
}
