#include "daemon/core/coordinator/planner/node_pairing.h"

#include <assert.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/param.h>

#include "daemon/core/base.h"
#include "daemon/core/coordinator/planner/compare.h"

/* The members of a node that have no buddy yet. */
struct node_share {
    int node;
    int size;
};

struct node_pairing {
    const struct pairing_node *nodes;
    int node_count;
    int *partners; /* by node; -1 for a loose one */

    struct node_share *loose; /* of the nodes without a partner, the largest first */
    int loose_count;

    struct copy_flows flows;
};

static int compare_shares(const void *left, const void *right)
{
    const struct node_share *a = left;
    const struct node_share *b = right;
    int by_size = compare_numbers((uint32_t)b->size, (uint32_t)a->size);
    return by_size != 0 ? by_size : compare_numbers((uint32_t)a->node, (uint32_t)b->node);
}

static void list_loose(struct node_pairing *pairing)
{
    pairing->loose_count = 0;
    for (int node = 0; node < pairing->node_count; node++)
        if (pairing->partners[node] < 0)
            pairing->loose[pairing->loose_count++] = (struct node_share){node, pairing->nodes[node].size};
    qsort(pairing->loose, (size_t)pairing->loose_count, sizeof *pairing->loose, compare_shares);
}

/* ---- Nodes of one size ---- */

static bool share_a_unit(const struct node_pairing *pairing, int a, int b)
{
    return pairing->nodes[a].unit >= 0 && pairing->nodes[a].unit == pairing->nodes[b].unit;
}

static void join(struct node_pairing *pairing, int a, int b)
{
    pairing->partners[a] = b;
    pairing->partners[b] = a;
}

/* Two nodes of one unit change partners with another pair, if one suits. */
static void join_across_units(struct node_pairing *pairing, int a, int b)
{
    join(pairing, a, b);
    if (!share_a_unit(pairing, a, b))
        return;
    for (int c = 0; c < pairing->node_count; c++) {
        int d = pairing->partners[c];
        bool suits = d >= 0 && pairing->nodes[c].size == pairing->nodes[a].size &&
                     !share_a_unit(pairing, a, c) && !share_a_unit(pairing, b, d);
        if (suits) {
            join(pairing, a, c);
            join(pairing, b, d);
            return;
        }
    }
}

/* Pairs the first half of each size with the second, since neighbours tend to share a unit, or a rack. */
static void pair_equals(struct node_pairing *pairing)
{
    list_loose(pairing);
    int end = 0;
    for (int first = 0; first < pairing->loose_count; first = end) {
        while (end < pairing->loose_count && pairing->loose[end].size == pairing->loose[first].size)
            end++;
        int half = (end - first) / 2;
        for (int i = 0; i < half; i++)
            join_across_units(pairing, pairing->loose[first + i].node, pairing->loose[end - half + i].node);
    }
}

/* ---- The rest ---- */

/* The largest loose node needs as many members on other loose nodes. Pairs give them up, the new ones first,
 * since no copy has gone their way yet. */
static void loosen_pairs(struct node_pairing *pairing)
{
    int total = 0;
    int largest = 0;
    for (int node = 0; node < pairing->node_count; node++) {
        if (pairing->partners[node] < 0) {
            total += pairing->nodes[node].size;
            largest = MAX(largest, pairing->nodes[node].size);
        }
    }
    for (int takes_existing = 0; takes_existing <= 1; takes_existing++) {
        for (int node = 0; node < pairing->node_count && 2 * largest > total; node++) {
            int partner = pairing->partners[node];
            if (partner < 0 || (partner == pairing->nodes[node].partner && !takes_existing))
                continue;
            pairing->partners[node] = -1;
            pairing->partners[partner] = -1;
            total += 2 * pairing->nodes[node].size;
            largest = MAX(largest, pairing->nodes[node].size);
        }
    }
}

static void add_flow(struct node_pairing *pairing, int from, int to, int count)
{
    if (count > 0)
        pairing->flows.list[pairing->flows.count++] = (struct copy_flow){from, to, count};
}

/* Whether the largest loose node would still find enough members on the others afterwards, if it does now.
 * With four nodes or more it always would. */
static bool can_settle_smallest(const struct node_pairing *pairing)
{
    const struct node_share *loose = pairing->loose;
    return pairing->loose_count > 3 ||
           (pairing->loose_count == 3 && loose[0].size >= loose[1].size + loose[2].size);
}

/* The smallest loose node exchanges all of its copies with the largest, which adds one fatal pair. */
static void settle_smallest(struct node_pairing *pairing)
{
    struct node_share *loose = pairing->loose;
    struct node_share smallest = loose[--pairing->loose_count];
    struct node_share largest = loose[0];
    add_flow(pairing, smallest.node, largest.node, smallest.size);
    add_flow(pairing, largest.node, smallest.node, smallest.size);
    largest.size -= smallest.size;

    int at = 0;
    for (; at + 1 < pairing->loose_count && loose[at + 1].size > largest.size; at++)
        loose[at] = loose[at + 1];
    loose[at] = largest;
    if (largest.size == 0)
        pairing->loose_count--;
}

/* Stands the members of the last nodes in a ring, node by node. Each sends its copy as far ahead as the
 * largest node is long, which takes it off its own node if anything can. */
static void settle_in_a_ring(struct node_pairing *pairing)
{
    const struct node_share *loose = pairing->loose;
    int count = pairing->loose_count;
    int from_start = 0;
    for (int from = 0; from < count; from++) {
        int first = from_start + loose[0].size;
        int end = first + loose[from].size;
        int to_start = 0;
        for (int to = 0; to < 2 * count; to++) { /* twice round, for those that pass the ring's end */
            int to_end = to_start + loose[to % count].size;
            add_flow(pairing, loose[from].node, loose[to % count].node,
                     MIN(end, to_end) - MAX(first, to_start));
            to_start = to_end;
        }
        from_start += loose[from].size;
    }
}

/* ---- The flows ---- */

static int compare_flows(const void *left, const void *right)
{
    const struct copy_flow *a = left;
    const struct copy_flow *b = right;
    int by_sender = compare_numbers((uint32_t)a->from, (uint32_t)b->from);
    return by_sender != 0 ? by_sender : compare_numbers((uint32_t)a->to, (uint32_t)b->to);
}

struct copy_flow *copy_flows_find(struct copy_flows flows, int from, int to)
{
    return bsearch(&(struct copy_flow){.from = from, .to = to}, flows.list, flows.count, sizeof *flows.list,
                   compare_flows);
}

struct copy_flows node_pairing_plan(const struct pairing_node *nodes, int node_count)
{
    assert(node_count >= 2);
    /* A node that is paired or settled adds at most two flows, and one of the ring's three at most three. */
    size_t flows_max = 2 * (size_t)node_count + 3;
    struct node_pairing pairing = {
        .nodes = nodes,
        .node_count = node_count,
        .partners = allocate((size_t)node_count, sizeof(int)),
        .loose = allocate((size_t)node_count, sizeof(struct node_share)),
        .flows = {.list = allocate(flows_max, sizeof(struct copy_flow))},
    };
    for (int node = 0; node < node_count; node++)
        pairing.partners[node] = nodes[node].partner;
    pair_equals(&pairing);
    loosen_pairs(&pairing);

    for (int node = 0; node < node_count; node++)
        if (pairing.partners[node] >= 0)
            add_flow(&pairing, node, pairing.partners[node], nodes[node].size);
    list_loose(&pairing);
    while (can_settle_smallest(&pairing))
        settle_smallest(&pairing);
    settle_in_a_ring(&pairing);

    assert(pairing.flows.count <= flows_max);
    qsort(pairing.flows.list, pairing.flows.count, sizeof *pairing.flows.list, compare_flows);
    free(pairing.partners);
    free(pairing.loose);
    return pairing.flows;
}
