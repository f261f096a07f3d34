#include "client/cli/output/census.h"

#include <stdlib.h>

#include "client/cli/command.h"
#include "client/cli/output/fold.h"

static bool is_up(const Rg__NodeStatus *node)
{
    return node->state == RG__NODE_STATUS__STATE__UP;
}

bool node_is(const Rg__NodeStatus *node, enum node_kind kind)
{
    switch (kind) {
    case NODE_LOST:
        return node->state == RG__NODE_STATUS__STATE__LOST;
    case NODE_DOWN:
        return !is_up(node) && node->state != RG__NODE_STATUS__STATE__LOST;
    case NODE_WITH_FAILED_GPU:
        return node->n_failed_gpus > 0;
    case NODE_DRAINED:
        return node->drain != NULL;
    default:
        return is_up(node) && node->n_failed_gpus == 0 && !node->drain;
    }
}

struct phrase census_of(const Rg__Nodes *nodes, enum node_kind kind)
{
    const char **names = allocated(calloc(nodes->n_nodes + 1, sizeof *names));
    size_t count = 0;
    for (size_t i = 0; i < nodes->n_nodes; i++)
        if (node_is(nodes->nodes[i], kind))
            names[count++] = nodes->nodes[i]->name;
    char *folded = fold_names(names, count, false);
    struct phrase census = {""};
    if (count > 0)
        census = phrase_format("%zu node%s, %s", count, count == 1 ? "" : "s", folded);
    free(folded);
    free(names);
    return census;
}

struct quorum census_of_voters(const Rg__Nodes *nodes)
{
    struct quorum quorum = {0};
    for (size_t i = 0; i < nodes->n_nodes; i++) {
        quorum.voters += nodes->nodes[i]->voter;
        quorum.up += nodes->nodes[i]->voter && is_up(nodes->nodes[i]);
    }
    quorum.needed = quorum.voters / 2 + 1;
    return quorum;
}

struct phrase phrase_quorum(struct quorum quorum)
{
    struct phrase outlook =
        quorum.up > quorum.needed
            ? phrase_format("would survive the loss of %zu more", quorum.up - quorum.needed)
            : phrase_format(quorum.up == quorum.needed ? "would NOT survive another loss"
                                                       : "is about to be lost");
    return phrase_format("%zu of %zu voter%s up, %zu needed; it %s", quorum.up, quorum.voters,
                         quorum.voters == 1 ? "" : "s", quorum.needed, outlook.text);
}
