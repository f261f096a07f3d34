/* Sums up a list of nodes, for 'regroup nodes' and 'regroup doctor'. */
#include "client/cli/output/node_summary.h"

#include <stdlib.h>

#include "client/cli/errors.h"
#include "client/cli/output/fold.h"

static bool is_up(const Rg__NodeStatus *node)
{
    return node->state == RG__NODE_STATUS__STATE__UP;
}

bool node_is(const Rg__NodeStatus *node, enum node_condition condition)
{
    switch (condition) {
    case NODE_LOST:
        return node->state == RG__NODE_STATUS__STATE__LOST;
    case NODE_DOWN:
        return !is_up(node) && node->state != RG__NODE_STATUS__STATE__LOST;
    case NODE_QUARANTINED:
        return node->quarantine != NULL;
    case NODE_WITH_FAILED_GPU:
        return node->n_failed_gpus > 0;
    case NODE_DEGRADED:
        return *node->degraded;
    case NODE_DRAINED:
        return node->drain != NULL;
    default:
        return is_up(node) && node->n_failed_gpus == 0 && !*node->degraded && !node->drain &&
               !node->quarantine;
    }
}

struct fixed_text summarize_nodes(const Rg__Nodes *nodes, enum node_condition condition)
{
    const char **names = allocated(calloc(nodes->n_nodes + 1, sizeof *names));
    size_t count = 0;
    for (size_t i = 0; i < nodes->n_nodes; i++)
        if (node_is(nodes->nodes[i], condition))
            names[count++] = nodes->nodes[i]->name;
    char *folded = fold_names(names, count, false);
    struct fixed_text summary = NO_TEXT;
    if (count > 0)
        summary = text_format("%zu node%s, %s", count, plural_s(count), folded);
    free(folded);
    free(names);
    return summary;
}

struct quorum_count count_voters(const Rg__Nodes *nodes)
{
    struct quorum_count quorum = {0};
    for (size_t i = 0; i < nodes->n_nodes; i++) {
        if (!nodes->nodes[i]->voter)
            continue;
        quorum.voters++;
        if (is_up(nodes->nodes[i]))
            quorum.up++;
    }
    quorum.needed = quorum.voters / 2 + 1;
    return quorum;
}

static struct fixed_text describe_margin(struct quorum_count quorum)
{
    if (quorum.up > quorum.needed)
        return text_format("would survive the loss of %zu more", quorum.up - quorum.needed);
    if (quorum.up == quorum.needed)
        return text_format("would NOT survive another loss");
    return text_format("is about to be lost");
}

struct fixed_text describe_quorum(struct quorum_count quorum)
{
    return text_format("%zu of %zu voter%s up, %zu needed; it %s", quorum.up, quorum.voters,
                       plural_s(quorum.voters), quorum.needed, describe_margin(quorum).text);
}
