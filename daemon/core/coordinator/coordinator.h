/* The coordinator forms groups, releases their votes and runs their recoveries. One exists while its daemon
 * leads. Whatever it keeps beside the replicated state, the agents can report again to its successor.
 *
 * The files of this folder take each event and hand it to the folders below it. Calls go
 * one way: a folder may use only those that are listed after it, and none calls back into this one.
 *
 *     queries/    answers the regroup command, and carries out the operator's commands
 *     admission/  holds founders until their group forms, and spares until they get a place
 *     voting/     counts the votes for each round, releases it, and sets up the tree of relays
 *     recovery/   takes a group from a failure to its next view: FENCE, DECIDE, REBUILD
 *     changes/    works out which planned changes can be made, and stops the members at a step boundary
 *     detection/  finds the members that have failed, and the waits that have lasted too long
 *     model/      holds the records that the others share, and sends and proposes for them
 *     planner/    computes the next view from the reports, as a pure function
 *
 * The rest of the daemon includes only this header and cluster.h. The includes are checked against the list
 * above by tests/system/docs/test_coordinator_layers.py.
 *
 * To follow one failure through the folders, start at recovery/recovery.h. To add a rule for exclusion, start
 * at proto/rules.h. */
#ifndef DAEMON_CORE_COORDINATOR_COORDINATOR_H
#define DAEMON_CORE_COORDINATOR_COORDINATOR_H

#include "daemon/core/agent/agent.h"
#include "daemon/core/base.h"
#include "daemon/core/node_table.h"
#include "daemon/core/state/state.h"
#include "daemon/core/voters.h"
#include "peer.pb-c.h"

enum { GROUPS_MAX = 4096, GROUPS_PER_USER_MAX = 256 };

/* Messages are borrowed for the call, and no effect calls back into the coordinator. */
struct coordinator_effects {
    void *context;
    void (*send)(void *context, const char *node, const Rg__ToAgent *message);
    /* Offers an entry to the log. If it commits while this coordinator leads, coordinator_applied follows. */
    void (*propose)(void *context, const Rg__Entry *entry);
    /* Starts to replace a voter. coordinator_replaced follows. */
    void (*replace)(void *context, const char *old_name, const struct voter *replacement);
    void (*random)(void *context, void *bytes, size_t size);
    void (*warn)(void *context, const char *text);
};

/* What the coordinator reads and its node keeps. The pointers outlive the coordinator. */
struct coordinator_inputs {
    const struct replicated_state *state;
    const struct node_table *known_nodes; /* when each node was last heard */
    const struct voters *voters;
    struct agent_settings settings;
    uint64_t term;    /* of Raft, in which this coordinator leads */
    uint64_t cluster; /* a random id, which changes if the daemons lose their state */
};

struct coordinator;

/* It takes over every group of the replicated state. */
struct coordinator *coordinator_create(struct coordinator_inputs inputs, struct coordinator_effects effects,
                                       struct moment now);

/* Accepts NULL. */
void coordinator_destroy(struct coordinator *coordinator);

void coordinator_configure(struct coordinator *coordinator, struct agent_settings settings);

/* A message from this node's agent. One that is malformed, or about an earlier view, is ignored. */
void coordinator_receive(struct coordinator *coordinator, const char *node, const Rg__ToCoordinator *message,
                         struct moment now);

/* A query that only reads waits until the node has time for it. Each call of coordinator_answer_one answers
 * the oldest, and there must be one. */
bool coordinator_has_queued_queries(const struct coordinator *coordinator);
void coordinator_answer_one(struct coordinator *coordinator, struct moment now);

/* Must follow directly on each entry that changed the state, since the coordinator borrows the
 * state's views. */
void coordinator_applied(struct coordinator *coordinator, const Rg__Entry *entry, struct moment now);

/* The end of the replace effect. failure is NULL on success. */
void coordinator_replaced(struct coordinator *coordinator, const char *failure);

/* was_paused: the daemon did not run for a while, so the time since the last tick is evidence of nothing. */
void coordinator_tick(struct coordinator *coordinator, bool was_paused, struct moment now);

/* The last moment before until_us at which a node's silence reaches the timeout, or 0. It may be past. A tick
 * at that moment notices a lost node sooner than the regular one would. */
uint64_t coordinator_last_timeout_before(const struct coordinator *coordinator, uint64_t until_us);

#endif
