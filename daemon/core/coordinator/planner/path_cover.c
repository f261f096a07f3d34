#include "daemon/core/coordinator/planner/path_cover.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/core/base.h"

/* How much speaks for taking out a node, with the broken paths that are left. */
struct claim {
    uint32_t path_count;
    bool ends_a_lone_path; /* the other end has no further one, so it can never be the better choice */
};

static bool is_left(struct broken_path path, const bool *is_going)
{
    return !is_going[path.ends[0]] && !is_going[path.ends[1]];
}

static void weigh_claims(const struct broken_path *paths, size_t path_count, const bool *is_going,
                         struct claim *claims)
{
    for (size_t i = 0; i < path_count; i++)
        for (int end = 0; end < 2 && is_left(paths[i], is_going); end++)
            claims[paths[i].ends[end]].path_count++;
    for (size_t i = 0; i < path_count; i++)
        for (int end = 0; end < 2 && is_left(paths[i], is_going); end++)
            if (claims[paths[i].ends[1 - end]].path_count == 1)
                claims[paths[i].ends[end]].ends_a_lone_path = true;
}

static bool goes_before(const struct cover_node *nodes, const struct claim *claims, size_t a, size_t b)
{
    if (nodes[a].is_new != nodes[b].is_new)
        return nodes[a].is_new;
    if (claims[a].ends_a_lone_path != claims[b].ends_a_lone_path)
        return claims[a].ends_a_lone_path;
    if (claims[a].path_count != claims[b].path_count)
        return claims[a].path_count > claims[b].path_count;
    return nodes[a].worth < nodes[b].worth;
}

/* Returns node_count once no broken path is left. */
static size_t choose_next(const struct cover_node *nodes, size_t node_count, const struct claim *claims)
{
    size_t best = node_count;
    for (size_t i = 0; i < node_count; i++)
        if (claims[i].path_count > 0 && (best == node_count || goes_before(nodes, claims, i, best)))
            best = i;
    return best;
}

static bool any_is_left(const struct broken_path *paths, size_t path_count, const bool *is_going)
{
    for (size_t i = 0; i < path_count; i++)
        if (is_left(paths[i], is_going))
            return true;
    return false;
}

void path_cover_choose(const struct cover_node *nodes, size_t node_count, const struct broken_path *paths,
                       size_t path_count, bool *is_going)
{
    memset(is_going, 0, node_count * sizeof *is_going);
    struct claim *claims = allocate(node_count, sizeof *claims);
    size_t *chosen = allocate(node_count, sizeof *chosen);
    size_t chosen_count = 0;
    for (;;) {
        memset(claims, 0, node_count * sizeof *claims);
        weigh_claims(paths, path_count, is_going, claims);
        size_t next = choose_next(nodes, node_count, claims);
        if (next == node_count)
            break;
        is_going[next] = true;
        chosen[chosen_count++] = next;
    }

    /* A later choice may have made an earlier one needless: a newcomer that missed only a node that goes. */
    for (size_t i = chosen_count; i > 0; i--) {
        is_going[chosen[i - 1]] = false;
        is_going[chosen[i - 1]] = any_is_left(paths, path_count, is_going);
    }
    free(chosen);
    free(claims);
}
