/* A table of the nodes that have dialled this voter, and of the voter itself. The links write it, and the
 * coordinator reads it to judge which nodes are lost. Every voter keeps one, so that a new coordinator knows
 * how each link ended. */
#ifndef DAEMON_CORE_NODE_TABLE_H
#define DAEMON_CORE_NODE_TABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "daemon/core/link_quality.h"
#include "proto/bounds.h"
#include "proto/labels.h"

/* One node. It outlasts the node's link. */
struct known_node {
    char name[NAME_BYTES_MAX + 1];
    char address[ADDRESS_BYTES_MAX + 1]; /* from which it last dialled */
    struct peer *peer;                   /* its open link; NULL without one, and for this node itself */
    uint64_t heard_us;                   /* when its latest message came */
    uint64_t unlinked_us;                /* when its link ended; 0 while it has one */
    bool was_reset;                      /* its host ended that link, so the host was up */
    uint64_t attached_term;              /* to which its agent has attached over this link; 0 if none */
    uint32_t state_version;              /* as of its latest link; 0 for this node itself */
    uint64_t boot;                       /* likewise */
    bool reads_compact_views;            /* likewise */
    bool relays;                         /* likewise: it takes orders to be a relay or a leaf */
    struct link_quality quality;         /* of its links to this node */
    bool is_blocked;                     /* as its latest heartbeat said, so that outage is counted */
    bool has_bad_links;                  /* as it says in its heartbeats */
    char degraded[LINK_FAULT_BYTES_MAX]; /* what is wrong with its link, and not with the others'; or empty */
    char labels[LABELS_BYTES_MAX];       /* the latest that it gave, if they were valid */
};

/* A zeroed table is empty. */
struct node_table {
    struct known_node **entries; /* sorted by name */
    size_t count;
    uint64_t heard_us;          /* when the latest message came from any other node */
    uint64_t isolated_until_us; /* the end of the latest spell in which no other node was heard */
};

/* NULL if there is no node of this name. */
struct known_node *node_table_find(const struct node_table *nodes, const char *name);

/* Finds the node, or adds it. A table with NODES_MAX nodes makes room by forgetting one whose link has ended,
 * and returns NULL if it has none. */
struct known_node *node_table_add(struct node_table *nodes, const char *name);

/* Labels that are not valid, or NULL, count as none. Returns whether they have changed. */
bool known_node_set_labels(struct known_node *node, const char *text);

void node_table_free(struct node_table *nodes);

#endif
