/* How well one node's links to this voter have carried packets lately. The figures are the kernels' counts of
 * what TCP sent again, so a daemon that is only short of CPU time never looks like a bad cable.
 *
 * Time is counted in periods of silence_timeout. A zeroed record has seen nothing. */
#ifndef DAEMON_CORE_LINK_QUALITY_H
#define DAEMON_CORE_LINK_QUALITY_H

#include <stdbool.h>
#include <stdint.h>

enum {
    LINK_PERIODS_KEPT = 10,
    LINK_FAULT_BYTES_MAX = 96,
    PROBE_TARGETS_MAX = 32, /* of one node in one round */
};

/* One end of a connection. The counts run from its start, modulo 2^32. */
struct link_counters {
    uint32_t sent, resent; /* segments with data */
    bool is_blocked;       /* a retransmission has timed out, and is still not acknowledged */
};

struct link_tally {
    uint64_t sent, resent; /* by both ends */
    uint64_t outages;
};

struct link_quality {
    struct link_tally tallies[LINK_PERIODS_KEPT]; /* each period's is at its number modulo the count */
    uint64_t period;                              /* the latest that has one */
};

void link_quality_add(struct link_quality *quality, uint64_t period, struct link_tally news);

/* Of the period that came so many before this one. */
struct link_tally link_quality_at(const struct link_quality *quality, uint64_t period, uint64_t age);

/* Over the latest count of periods, which end with this one. */
struct link_tally link_quality_sum(const struct link_quality *quality, uint64_t period, uint64_t count);

void link_tally_add(struct link_tally *sum, struct link_tally more);

/* The share of round trips that lost a packet, so about the sum of the losses in both directions. */
double link_tally_loss(struct link_tally tally);

#endif
