/* A sorted array of pointers. The coordinator looks a node up for each message that it sends, and a node's
 * address in memory stays the same when others are added. */
#include "daemon/core/node_table.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/base.h"

/* The index at which the name is, or would go. */
static size_t lower_bound(const struct node_table *nodes, const char *name)
{
    size_t low = 0;
    size_t high = nodes->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(nodes->entries[middle]->name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct known_node *node_table_find(const struct node_table *nodes, const char *name)
{
    size_t index = lower_bound(nodes, name);
    if (index == nodes->count || strcmp(nodes->entries[index]->name, name) != 0)
        return NULL;
    return nodes->entries[index];
}

/* Returns false if every node has a link. */
static bool forget_an_unlinked_node(struct node_table *nodes)
{
    for (size_t i = 0; i < nodes->count; i++) {
        if (nodes->entries[i]->unlinked_us == 0)
            continue;
        free(nodes->entries[i]);
        nodes->count--;
        memmove(&nodes->entries[i], &nodes->entries[i + 1], (nodes->count - i) * sizeof(void *));
        return true;
    }
    return false;
}

struct known_node *node_table_add(struct node_table *nodes, const char *name)
{
    struct known_node *node = node_table_find(nodes, name);
    if (node)
        return node;
    if (nodes->count == NODES_MAX && !forget_an_unlinked_node(nodes))
        return NULL;

    node = allocate(1, sizeof *node);
    snprintf(node->name, sizeof node->name, "%s", name);
    size_t index = lower_bound(nodes, name);
    nodes->entries = reallocate(nodes->entries, nodes->count + 1, sizeof(void *));
    memmove(&nodes->entries[index + 1], &nodes->entries[index], (nodes->count - index) * sizeof(void *));
    nodes->entries[index] = node;
    nodes->count++;
    return node;
}

bool known_node_set_labels(struct known_node *node, const char *text)
{
    struct labels labels;
    labels_parse(text ? text : "", &labels, NULL);
    bool have_changed = strcmp(node->labels, labels.text) != 0;
    snprintf(node->labels, sizeof node->labels, "%s", labels.text);
    return have_changed;
}

void node_table_free(struct node_table *nodes)
{
    for (size_t i = 0; i < nodes->count; i++)
        free(nodes->entries[i]);
    free(nodes->entries);
    *nodes = (struct node_table){0};
}
