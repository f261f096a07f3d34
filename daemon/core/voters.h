/* The voters are the daemons that keep the Raft log. This is a list of them, with where each one listens. */
#ifndef DAEMON_CORE_VOTERS_H
#define DAEMON_CORE_VOTERS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/bounds.h"

enum { VOTERS_MAX = 6 }; /* five, and one that is being added */

struct voter {
    char name[NAME_BYTES_MAX + 1];
    char address[ADDRESS_BYTES_MAX + 1]; /* HOST:PORT; empty for a daemon with no peers */
    bool is_standby; /* it copies the log, and has no vote yet. Only a list from a node's own log says so */
};

struct voters {
    uint64_t version; /* 0 as given on the command line; then it rises with each change */
    size_t count;
    struct voter list[VOTERS_MAX];
};

/* NULL if there is none of this name. */
const struct voter *voters_find(const struct voters *voters, const char *name);

/* Whether it is among them, and no standby. */
bool voters_has_vote(const struct voters *voters, const char *name);

/* Whether the versions are the same, and the voters too, in the same order. */
bool voters_equal(const struct voters *a, const struct voters *b);

#endif
