#include "daemon/core/coordinator/planner/buddy_choice.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/base.h"
#include "daemon/core/coordinator/planner/compare.h"
#include "daemon/core/coordinator/planner/node_pairing.h"
#include "proto/bounds.h"

/* The most candidates that the search for buddies in other units looks at, which takes some milliseconds. */
enum { SEARCH_STEPS_MAX = 1 << 22 };

/* Where the ranks are. Nodes are numbered in the order of their lowest ranks, so names make no difference. */
struct rank_map {
    int size;
    int *node_of;   /* by rank */
    int *unit_of;   /* by rank */
    bool has_units; /* there are several, of more than one place each */
    int node_count;
    int *node_start; /* by node, and one more: the index of its first rank in by_node */
    int *by_node;    /* the ranks */
};

/* ---- The map ---- */

static int compare_ranks_by_node_name(const void *left, const void *right, void *members)
{
    int a = *(const int *)left;
    int b = *(const int *)right;
    int by_name = strcmp(((Rg__Member **)members)[a]->node, ((Rg__Member **)members)[b]->node);
    return by_name != 0 ? by_name : compare_numbers((uint32_t)a, (uint32_t)b);
}

static void number_nodes(struct rank_map *map, const Rg__View *view)
{
    int *by_name = allocate(view->n_members, sizeof *by_name);
    int *lowest_on_node = allocate(view->n_members, sizeof *lowest_on_node); /* by rank */
    for (int rank = 0; rank < map->size; rank++)
        by_name[rank] = rank;
    qsort_r(by_name, view->n_members, sizeof *by_name, compare_ranks_by_node_name, view->members);
    int lowest = by_name[0];
    for (int i = 0; i < map->size; i++) {
        if (strcmp(view->members[by_name[i]]->node, view->members[lowest]->node) != 0)
            lowest = by_name[i];
        lowest_on_node[by_name[i]] = lowest;
    }
    for (int rank = 0; rank < map->size; rank++)
        map->node_of[rank] =
            lowest_on_node[rank] == rank ? map->node_count++ : map->node_of[lowest_on_node[rank]];
    free(by_name);
    free(lowest_on_node);
}

static void list_ranks_by_node(struct rank_map *map)
{
    for (int rank = 0; rank < map->size; rank++)
        map->node_start[map->node_of[rank]]++;
    for (int node = 1; node <= map->node_count; node++)
        map->node_start[node] += map->node_start[node - 1];
    for (int rank = map->size - 1; rank >= 0; rank--)
        map->by_node[--map->node_start[map->node_of[rank]]] = rank;
}

static struct rank_map map_ranks(const Rg__View *view)
{
    struct rank_map map = {
        .size = (int)view->n_members,
        .node_of = allocate(view->n_members, sizeof(int)),
        .unit_of = allocate(view->n_members, sizeof(int)),
        .node_start = allocate(view->n_members + 1, sizeof(int)),
        .by_node = allocate(view->n_members, sizeof(int)),
    };
    uint32_t unit = settings_unit(view->settings);
    for (int rank = 1; rank < map.size; rank++) {
        bool starts_a_unit = view->members[rank]->place / unit != view->members[rank - 1]->place / unit;
        map.unit_of[rank] = map.unit_of[rank - 1] + starts_a_unit;
    }
    map.has_units = unit > 1 && map.unit_of[map.size - 1] > 0;
    number_nodes(&map, view);
    list_ranks_by_node(&map);
    return map;
}

static void free_map(struct rank_map *map)
{
    free(map->node_of);
    free(map->unit_of);
    free(map->node_start);
    free(map->by_node);
}

static int size_of_node(const struct rank_map *map, int node)
{
    return map->node_start[node + 1] - map->node_start[node];
}

static bool share_a_node(const struct rank_map *map, int a, int b)
{
    return map->node_of[a] == map->node_of[b];
}

static bool share_a_unit(const struct rank_map *map, int a, int b)
{
    return map->has_units && map->unit_of[a] == map->unit_of[b];
}

/* ---- Choosing by node ---- */

/* The other node that has all of this node's existing buddies, all in other units; or -1. */
static int find_sole_keeper(const struct rank_map *map, const int *existing, int node)
{
    int keeper = -1;
    for (int i = map->node_start[node]; i < map->node_start[node + 1]; i++) {
        int rank = map->by_node[i];
        int buddy = existing[rank];
        if (buddy < 0 || share_a_node(map, rank, buddy) || share_a_unit(map, rank, buddy))
            return -1;
        if (keeper >= 0 && keeper != map->node_of[buddy])
            return -1;
        keeper = map->node_of[buddy];
    }
    return keeper;
}

static struct copy_flows plan_flows(const struct rank_map *map, const int *existing)
{
    int *keepers = allocate((size_t)map->node_count, sizeof *keepers);
    for (int node = 0; node < map->node_count; node++)
        keepers[node] = find_sole_keeper(map, existing, node);
    struct pairing_node *nodes = allocate((size_t)map->node_count, sizeof *nodes);
    for (int node = 0; node < map->node_count; node++) {
        bool is_mutual = keepers[node] >= 0 && keepers[keepers[node]] == node;
        nodes[node] = (struct pairing_node){
            .size = size_of_node(map, node),
            .unit = map->has_units ? map->unit_of[map->by_node[map->node_start[node]]] : -1,
            .partner = is_mutual ? keepers[node] : -1,
        };
    }
    struct copy_flows flows = node_pairing_plan(nodes, map->node_count);
    free(nodes);
    free(keepers);
    return flows;
}

/* Uses up the flows: first with the existing pairs that go their way, and then with the ranks in order. */
static void follow_flows(const struct rank_map *map, struct copy_flows flows, const int *existing,
                         int *buddies)
{
    bool *keeps_one = allocate((size_t)map->size, sizeof *keeps_one);
    for (int rank = 0; rank < map->size; rank++) {
        int buddy = existing[rank];
        struct copy_flow *flow = NULL;
        if (buddy >= 0)
            flow = copy_flows_find(flows, map->node_of[rank], map->node_of[buddy]);
        buddies[rank] = -1;
        if (flow && flow->count > 0) {
            flow->count--;
            buddies[rank] = buddy;
            keeps_one[buddy] = true;
        }
    }

    int *next_keeper = allocate((size_t)map->node_count, sizeof *next_keeper); /* by node, into by_node */
    memcpy(next_keeper, map->node_start, (size_t)map->node_count * sizeof *next_keeper);
    struct copy_flow *flow = flows.list;
    for (int i = 0; i < map->size; i++) {
        int rank = map->by_node[i];
        if (buddies[rank] >= 0)
            continue;
        while (flow->count == 0)
            flow++;
        assert(flow->from == map->node_of[rank]); /* both are in the order of the nodes */
        flow->count--;
        int *next = &next_keeper[flow->to];
        while (keeps_one[map->by_node[*next]])
            (*next)++;
        buddies[rank] = map->by_node[(*next)++];
    }
    free(next_keeper);
    free(keeps_one);
}

/* On a node that must keep some copies of its own, a rank may have been given itself. It goes between a rank
 * of another node and that one's buddy, which is on the large node too. */
static void splice_in_loners(const struct rank_map *map, int *buddies)
{
    int outsider = 0;
    for (int rank = 0; rank < map->size; rank++) {
        if (buddies[rank] != rank)
            continue;
        while (share_a_node(map, outsider, rank))
            outsider++;
        buddies[rank] = buddies[outsider];
        buddies[outsider] = rank;
    }
}

/* ---- Parting buddies that share a unit ---- */

/* A breadth-first search for a cycle of ranks in which each takes over the next one's buddy. */
struct exchange_search {
    const struct rank_map *map;
    int crowded_node;
    int *buddies;
    int *kept_by;      /* by rank: the one whose buddy it is */
    int *queue;        /* of the ranks that would need another buddy */
    int *displaced_by; /* by rank, for those in the queue: who would take its buddy */
    int *searched_for; /* by rank: one more than the start of the latest search that queued it */
    long steps;
};

/* The node that has more than half of the members, or -1. */
static int find_crowded_node(const struct rank_map *map)
{
    for (int node = 0; node < map->node_count; node++)
        if (2 * size_of_node(map, node) > map->size)
            return node;
    return -1;
}

/* The most copies leave a crowded node exactly if no pair passes it by. Without one, all can leave theirs. */
static bool may_take(const struct exchange_search *search, int rank, int buddy)
{
    const struct rank_map *map = search->map;
    if (share_a_unit(map, rank, buddy))
        return false;
    if (search->crowded_node < 0)
        return !share_a_node(map, rank, buddy);
    return map->node_of[rank] == search->crowded_node || map->node_of[buddy] == search->crowded_node;
}

/* last takes the buddy of start, and each rank on the way back to start takes that of the one it displaced.
 */
static void exchange(struct exchange_search *search, int start, int last)
{
    int buddy = search->buddies[start];
    for (int rank = last;; rank = search->displaced_by[rank]) {
        int given_up = search->buddies[rank];
        search->buddies[rank] = buddy;
        search->kept_by[buddy] = rank;
        buddy = given_up;
        if (rank == start)
            return;
    }
}

static void find_another_unit(struct exchange_search *search, int start)
{
    const struct rank_map *map = search->map;
    int queued = 0;
    search->queue[queued++] = start;
    search->searched_for[start] = start + 1;
    for (int head = 0; head < queued; head++) {
        int rank = search->queue[head];
        /* Its buddy's node comes first, since an exchange there makes no further pair of nodes fatal. */
        int first = map->node_start[map->node_of[search->buddies[rank]]];
        for (int i = 0; i < map->size; i++) {
            if (++search->steps > SEARCH_STEPS_MAX)
                return;
            int buddy = map->by_node[(first + i) % map->size];
            int displaced = search->kept_by[buddy];
            if (search->searched_for[displaced] == start + 1 || !may_take(search, rank, buddy))
                continue;
            search->searched_for[displaced] = start + 1;
            search->displaced_by[displaced] = rank;
            if (may_take(search, displaced, search->buddies[start])) {
                exchange(search, start, displaced);
                return;
            }
            search->queue[queued++] = displaced;
        }
    }
}

static void part_units(const struct rank_map *map, int *buddies)
{
    struct exchange_search search = {
        .map = map,
        .crowded_node = find_crowded_node(map),
        .buddies = buddies,
        .kept_by = allocate((size_t)map->size, sizeof(int)),
        .queue = allocate((size_t)map->size, sizeof(int)),
        .displaced_by = allocate((size_t)map->size, sizeof(int)),
        .searched_for = allocate((size_t)map->size, sizeof(int)),
    };
    for (int rank = 0; rank < map->size; rank++)
        search.kept_by[buddies[rank]] = rank;
    for (int rank = 0; rank < map->size; rank++)
        if (share_a_unit(map, rank, buddies[rank]))
            find_another_unit(&search, rank);
    free(search.kept_by);
    free(search.queue);
    free(search.displaced_by);
    free(search.searched_for);
}

/* ---- Comparing two choices ---- */

/* In the order of their weight. */
struct choice_flaws {
    int on_own_node;
    int in_own_unit;
    int fatal_node_pairs;
};

static int count_fatal_node_pairs(const struct rank_map *map, const int *buddies)
{
    static_assert(MEMBERS_MAX <= 1 << 16, "a pair of nodes fits 32 bits");
    uint32_t *pairs = allocate((size_t)map->size, sizeof *pairs);
    size_t count = 0;
    for (int rank = 0; rank < map->size; rank++) {
        uint32_t a = (uint32_t)map->node_of[rank];
        uint32_t b = (uint32_t)map->node_of[buddies[rank]];
        if (a != b)
            pairs[count++] = a < b ? a << 16 | b : b << 16 | a;
    }
    ids_sort(pairs, count);
    int distinct = 0;
    for (size_t i = 0; i < count; i++)
        if (i == 0 || pairs[i] != pairs[i - 1])
            distinct++;
    free(pairs);
    return distinct;
}

static struct choice_flaws flaws_of(const struct rank_map *map, const int *buddies)
{
    struct choice_flaws flaws = {.fatal_node_pairs = count_fatal_node_pairs(map, buddies)};
    for (int rank = 0; rank < map->size; rank++) {
        flaws.on_own_node += share_a_node(map, rank, buddies[rank]);
        flaws.in_own_unit += share_a_unit(map, rank, buddies[rank]);
    }
    return flaws;
}

static bool is_as_good(const struct rank_map *map, const int *existing, const int *fresh)
{
    for (int rank = 0; rank < map->size; rank++)
        if (existing[rank] < 0)
            return false;
    struct choice_flaws old = flaws_of(map, existing);
    struct choice_flaws new = flaws_of(map, fresh);
    if (old.on_own_node != new.on_own_node)
        return old.on_own_node < new.on_own_node;
    if (old.in_own_unit != new.in_own_unit)
        return old.in_own_unit < new.in_own_unit;
    return old.fatal_node_pairs <= new.fatal_node_pairs;
}

/* ---- The choice ---- */

static void choose_on_one_node(const Rg__View *view, int *buddies)
{
    size_t unit = settings_unit(view->settings);
    size_t distance = unit < view->n_members ? unit : 1;
    for (size_t rank = 0; rank < view->n_members; rank++)
        buddies[rank] = (int)((rank + distance) % view->n_members);
}

static void choose_across_nodes(const struct rank_map *map, const int *given, int *buddies)
{
    /* The one member of a group was its own buddy, which is no pair to keep. */
    int *existing = allocate((size_t)map->size, sizeof *existing);
    for (int rank = 0; rank < map->size; rank++)
        existing[rank] = given && given[rank] != rank ? given[rank] : -1;

    struct copy_flows flows = plan_flows(map, existing);
    follow_flows(map, flows, existing, buddies);
    splice_in_loners(map, buddies);
    part_units(map, buddies);
    if (is_as_good(map, existing, buddies))
        memcpy(buddies, existing, (size_t)map->size * sizeof *buddies);
    free(flows.list);
    free(existing);
}

void buddies_choose(const Rg__View *view, const int *existing, int *buddies)
{
    if (view->n_members == 0)
        return;
    struct rank_map map = map_ranks(view);
    if (map.node_count == 1)
        choose_on_one_node(view, buddies);
    else
        choose_across_nodes(&map, existing, buddies);
    free_map(&map);
}

void buddies_found(Rg__View *view)
{
    int *buddies = allocate(view->n_members, sizeof *buddies);
    buddies_choose(view, NULL, buddies);
    for (size_t rank = 0; rank < view->n_members; rank++) {
        Rg__Member *member = view->members[rank];
        member->buddy = view->members[buddies[rank]]->place;
        member->previous_buddy = member->buddy;
    }
    view->previous_epoch = view->epoch;
    free(buddies);
}
