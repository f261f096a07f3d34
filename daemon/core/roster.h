/* The nodes that have dialled this voter, itself included. Every voter keeps one, so that a new coordinator
 * knows how each link ended. A zeroed roster is empty. */
#ifndef DAEMON_CORE_ROSTER_H
#define DAEMON_CORE_ROSTER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/bounds.h"

struct contact {
    char name[NAME_BYTES_MAX + 1];
    char address[ADDRESS_BYTES_MAX + 1];
    struct peer *peer; /* NULL without a link, and for this node */
    uint64_t heard_us;
    uint64_t unlinked_us; /* 0 while linked */
    bool was_reset;       /* its host ended the link, so the host was up */
    uint64_t attached_term;
};

struct roster {
    struct contact **contacts; /* by name */
    size_t count;
    uint64_t heard_us;      /* from any other node */
    uint64_t deaf_until_us; /* the end of the latest spell in which none was heard */
};

struct contact *roster_find(const struct roster *roster, const char *name);

/* At NODES_MAX it forgets a node without a link, and returns NULL if there is none. */
struct contact *roster_add(struct roster *roster, const char *name);

void roster_free(struct roster *roster);

#endif
