/* The coordinator: forms groups, releases votes and runs recoveries. One exists while its daemon leads.
 * What it keeps beside the replicated state, the agents can report again. */
#ifndef DAEMON_CORE_COORDINATOR_COORDINATOR_H
#define DAEMON_CORE_COORDINATOR_COORDINATOR_H

#include "daemon/core/agent/agent.h"
#include "daemon/core/base.h"
#include "daemon/core/roster.h"
#include "daemon/core/state/state.h"
#include "daemon/core/voters.h"
#include "peer.pb-c.h"

enum { GROUPS_MAX = 4096, GROUPS_PER_USER_MAX = 256 };

/* Messages are borrowed for the call, and no effect calls back into the coordinator. */
struct coordinator_effects {
    void *context;
    void (*send)(void *context, const char *node, const Rg__ToAgent *message);
    void (*propose)(void *context, const Rg__Entry *entry);
    void (*replace)(void *context, const char *old_name, const struct voter *replacement);
    void (*random)(void *context, void *bytes, size_t size);
    void (*warn)(void *context, const char *text);
};

/* What the coordinator reads and its node keeps. */
struct surroundings {
    const struct state *state;
    const struct roster *roster;
    const struct voters *voters;
    struct agent_settings settings;
    uint64_t term, cluster;
};

struct coordinator;

struct coordinator *coordinator_create(struct surroundings around, struct coordinator_effects effects,
                                       struct moment now);
void coordinator_destroy(struct coordinator *coordinator);
void coordinator_configure(struct coordinator *coordinator, struct agent_settings settings);

void coordinator_receive(struct coordinator *coordinator, const char *node, const Rg__ToCoordinator *message,
                         struct moment now);

/* Queries that only read wait for this, and are answered in the order in which they came. */
bool coordinator_has_questions(const struct coordinator *coordinator);
void coordinator_answer_one(struct coordinator *coordinator, struct moment now);

/* Directly after each entry that changed the state. */
void coordinator_applied(struct coordinator *coordinator, const Rg__Entry *entry, struct moment now);

/* The end of the replace effect. failure is NULL on success. */
void coordinator_replaced(struct coordinator *coordinator, const char *failure);

/* was_paused: the daemon did not run for a while, so the time since the last tick is evidence of nothing. */
void coordinator_tick(struct coordinator *coordinator, bool was_paused, struct moment now);

/* The last moment before until_us at which a node's silence reaches the timeout, or 0. It may be past. */
uint64_t coordinator_last_timeout_before(const struct coordinator *coordinator, uint64_t until_us);

#endif
