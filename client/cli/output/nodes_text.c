#include "client/cli/output/nodes_text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/command.h"
#include "client/cli/output/census.h"
#include "client/cli/output/fold.h"

/* What there is room for without --all. */
enum { ROWS_MAX = 16, TROUBLED_ROWS_MAX = 8, REASONS_MAX = 8, GPUS_MAX = 8 };

static const struct {
    const char *label;
    enum tint tint;
} kinds[] = {
    [NODE_LOST] = {"lost", TINT_RED},
    [NODE_DOWN] = {"down", TINT_RED},
    [NODE_WITH_FAILED_GPU] = {"failed GPUs", TINT_YELLOW},
    [NODE_DRAINED] = {"drained", TINT_YELLOW},
    [NODE_HEALTHY] = {"healthy", TINT_GREEN},
};

static enum node_kind worst_kind_of(const Rg__NodeStatus *node)
{
    enum node_kind kind = NODE_LOST;
    while (kind < NODE_HEALTHY && !node_is(node, kind))
        kind++;
    return kind;
}

static int by_concern(const void *left, const void *right)
{
    const Rg__NodeStatus *a = *(Rg__NodeStatus *const *)left, *b = *(Rg__NodeStatus *const *)right;
    int difference = (int)worst_kind_of(a) - (int)worst_kind_of(b);
    difference = difference ? difference : b->voter - a->voter;
    return difference ? difference : strverscmp(a->name, b->name);
}

static int by_drain_reason(const void *left, const void *right)
{
    return strcmp((*(Rg__NodeStatus *const *)left)->drain->reason,
                  (*(Rg__NodeStatus *const *)right)->drain->reason);
}

static void print_quorum(const struct screen *screen, const Rg__Nodes *nodes)
{
    struct quorum quorum = census_of_voters(nodes);
    fputs("quorum: ", screen->out);
    screen_tinted(screen, quorum.up < quorum.voters && quorum.up <= quorum.needed ? TINT_RED : TINT_NONE,
                  phrase_quorum(quorum).text);
    fprintf(screen->out, "\nterm: %" PRIu64 "\n", nodes->term);
}

static void print_census(const struct screen *screen, const Rg__Nodes *nodes)
{
    for (enum node_kind kind = NODE_LOST; kind <= NODE_HEALTHY; kind++) {
        struct phrase census = census_of(nodes, kind);
        if (!*census.text)
            continue;
        screen_tinted(screen, kinds[kind].tint, kinds[kind].label);
        screen_line(screen, ": %s", census.text);
    }
}

static void print_row(const struct screen *screen, const Rg__NodeStatus *node, int width)
{
    const char *role = node->coordinator ? "coordinator" : node->voter ? "voter" : "-";
    enum node_kind kind = worst_kind_of(node);
    struct phrase heard =
        kind > NODE_DOWN ? phrase_format("now") : phrase_age(0, (int64_t)(node->silent_ms * 1000));
    struct phrase row = phrase_format("%-*s  %-5s  %-11s  %7" PRIu32 "  %-11s  %s", width, node->name,
                                      node_state_name(node->state), role, node->members, heard.text,
                                      *node->address ? node->address : "-");
    screen_tinted(screen, kind == NODE_HEALTHY ? TINT_NONE : kinds[kind].tint, row.text);
    fputc('\n', screen->out);
}

/* Keeps the voters, and the first of the others that are out of touch. Returns how many that makes. */
static size_t keep_notable(Rg__NodeStatus **rows, size_t count)
{
    size_t kept = 0, troubled = 0;
    for (size_t i = 0; i < count; i++)
        if (rows[i]->voter || (worst_kind_of(rows[i]) <= NODE_DOWN && troubled++ < TROUBLED_ROWS_MAX))
            rows[kept++] = rows[i];
    return kept;
}

static void print_table(const struct screen *screen, const Rg__Nodes *nodes)
{
    size_t count = nodes->n_nodes;
    Rg__NodeStatus **rows = sorted_copy(nodes->nodes, count, sizeof(Rg__NodeStatus *), by_concern);
    if (screen_room(screen, count, ROWS_MAX) < count)
        count = keep_notable(rows, count);
    int width = strlen("NODE");
    for (size_t i = 0; i < count; i++) {
        int length = (int)strnlen(rows[i]->name, NAME_BYTES_MAX);
        width = length > width ? length : width;
    }
    fprintf(screen->out, "\n%-*s  STATE  ROLE         MEMBERS  HEARD        ADDRESS\n", width, "NODE");
    for (size_t i = 0; i < count; i++)
        print_row(screen, rows[i], width);
    screen_rest(screen, "", nodes->n_nodes - count);
    free(rows);
}

/* One line for nodes that were drained for the same reason, with the time of the latest. */
static void print_drain(const struct screen *screen, Rg__NodeStatus *const *drained, size_t count,
                        int64_t now_us)
{
    const char **names = allocated(calloc(count, sizeof *names)), *reason = drained[0]->drain->reason;
    int64_t latest_us = 0;
    for (size_t i = 0; i < count; i++) {
        names[i] = drained[i]->name;
        latest_us = drained[i]->drain->time_us > latest_us ? drained[i]->drain->time_us : latest_us;
    }
    char *folded = fold_names(names, count, screen->all);
    screen_line(screen, "  %s, %s%s%s", folded, phrase_age(latest_us, now_us).text, *reason ? ": " : "",
                reason);
    free(folded);
    free(names);
}

static void print_drained(const struct screen *screen, const Rg__Nodes *nodes, int64_t now_us)
{
    Rg__NodeStatus **drained = allocated(calloc(nodes->n_nodes + 1, sizeof(Rg__NodeStatus *)));
    size_t count = 0, first = 0;
    for (size_t i = 0; i < nodes->n_nodes; i++)
        if (nodes->nodes[i]->drain)
            drained[count++] = nodes->nodes[i];
    if (count > 0)
        fputs("\ndrained nodes, which take no member until 'regroup undrain NODE':\n", screen->out);
    if (!screen->all)
        qsort(drained, count, sizeof(Rg__NodeStatus *), by_drain_reason);
    for (size_t lines = screen_room(screen, count, REASONS_MAX); lines > 0 && first < count; lines--) {
        size_t end = first + 1;
        while (!screen->all && end < count && by_drain_reason(&drained[first], &drained[end]) == 0)
            end++;
        print_drain(screen, drained + first, end - first, now_us);
        first = end;
    }
    screen_rest(screen, "  ", count - first);
    free(drained);
}

static void print_failed_gpus(const struct screen *screen, const Rg__Nodes *nodes, int64_t now_us)
{
    size_t count = 0;
    for (size_t i = 0; i < nodes->n_nodes; i++) {
        const Rg__NodeStatus *node = nodes->nodes[i];
        for (size_t j = 0; j < node->n_failed_gpus; j++) {
            const Rg__GpuMark *mark = node->failed_gpus[j];
            if (count++ == 0)
                fputs("\nfailed GPUs, which take no member until 'regroup gpu clear NODE [GPU]':\n",
                      screen->out);
            if (screen_room(screen, count, GPUS_MAX) == count)
                screen_line(screen, "  %s %s, %s: %s", node->name, mark->gpu,
                            phrase_age(mark->time_us, now_us).text, mark->evidence);
        }
    }
    screen_rest(screen, "  ", count - screen_room(screen, count, GPUS_MAX));
}

void nodes_text_print(const struct screen *screen, const Rg__Nodes *nodes, int64_t now_us)
{
    print_quorum(screen, nodes);
    if (nodes->n_nodes > ROWS_MAX)
        print_census(screen, nodes);
    print_table(screen, nodes);
    print_drained(screen, nodes, now_us);
    print_failed_gpus(screen, nodes, now_us);
}
