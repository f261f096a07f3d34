/* A stand-in's part in the tree of votes. This is the daemon's own code for it, over real links. */
#ifndef TESTS_BENCH_SCALE_RELAYING_H
#define TESTS_BENCH_SCALE_RELAYING_H

#include <sys/queue.h>

#include "daemon/core/relay/relays.h"
#include "tests/bench/scale/wire.h"

struct fleet_relaying {
    struct scale_wire port; /* first, so that a wire stands for its owner */
    struct relays *relays;
    int port_number;
    LIST_HEAD(, fleet_relay_link) links;
};

/* It fills in the effects on links. Their context must begin with the struct fleet_relaying. */
void relaying_init(struct fleet_relaying *relaying, struct relay_effects effects, uint64_t heartbeat_us);

/* Its port and its links fall silent. */
void relaying_abandon(struct fleet_relaying *relaying);

/* Whether it listens as a relay, or has a link to one. */
bool relaying_is_in_tree(const struct fleet_relaying *relaying);

#endif
