/* A node's part in the tree through which a large group votes. The coordinator divides the group's nodes into
 * branches, and makes one node of each the *relay* and the others its *leaves*. A leaf sends its votes to the
 * relay, which sends the coordinator one vote for all its leaves, and passes each release on to them.
 *
 * The tree only saves the coordinator work. A relay says no more than that its leaves have prepared a round,
 * and only the coordinator releases one. Whatever goes wrong between a leaf and its relay ends their link,
 * and the leaf then votes directly, starting with its latest vote. Nothing here accuses anybody or counts as
 * a heartbeat.
 *
 *     relays.c      the coordinator's orders, and the links with their pings
 *     collecting.c  what a relay does
 *     leaf.c        what a leaf does
 *
 * daemon/core/coordinator/voting/tree.h has the coordinator's part. */
#ifndef DAEMON_CORE_RELAY_RELAYS_H
#define DAEMON_CORE_RELAY_RELAYS_H

#include <stdbool.h>

#include "daemon/core/link_quality.h"
#include "peer.pb-c.h"
#include "proto/bounds.h"

/* A link is the pointer that was given to relays_link_opened. Arguments are borrowed for the call. Only
 * repeat_vote calls back, with relays_divert. */
struct relay_effects {
    void *context;

    /* Whether the node's agent has this view installed. */
    bool (*has_view)(void *context, uint64_t group, uint32_t epoch);
    /* Has the agent send its latest vote in this view again. */
    void (*repeat_vote)(void *context, uint64_t group, uint32_t epoch);
    /* Gives the agent a release that has come through a relay. */
    void (*release)(void *context, const Rg__GroupRound *release);
    /* Directly. */
    void (*send_coordinator)(void *context, const Rg__ToCoordinator *message);
    /* A line for the daemon's log. */
    void (*notice)(void *context, const char *text);

    /* Takes links from now on, if it does not yet, and says where as a numeric HOST:PORT. */
    bool (*listen)(void *context, char address[ADDRESS_BYTES_MAX + 1]);
    void (*stop_listening)(void *context);
    /* Tries once. relays_link_opened follows if that succeeds, and nothing if it fails. */
    void (*dial)(void *context, const char *address);
    void (*send)(void *link, const Rg__PeerMessage *message);
    /* Asks for relays_link_closed. */
    void (*close)(void *link);
    struct link_counters (*read_counters)(void *link);
};

struct relays;
struct relay_link;

struct relays *relays_create(struct relay_effects effects, uint64_t heartbeat_us);

/* The caller must close every link first. */
void relays_destroy(struct relays *relays);

/* Events from the coordinator. */

/* It replaces any earlier order for the same group. */
void relays_receive_order(struct relays *relays, const Rg__Branch *order);
void relays_see_release(struct relays *relays, const Rg__GroupRound *release);

/* The agent's attachment has ended, and its coordinator's orders with it. */
void relays_forget_orders(struct relays *relays);

/* Call it with each message of the agent's for the coordinator. Returns whether it has gone to a relay, and
 * so must not be sent. */
bool relays_divert(struct relays *relays, const Rg__ToCoordinator *message);

/* Events from the links, whose other ends have shown the cluster's key. */

/* dialled is the address that was dialled, or NULL for a link that was accepted. The result lasts until
 * relays_link_closed. */
struct relay_link *relays_link_opened(struct relays *relays, void *io_link, const char *dialled);
void relays_link_received(struct relays *relays, struct relay_link *link, const Rg__PeerMessage *message);
void relays_link_closed(struct relays *relays, struct relay_link *link);

/* Call it once per heartbeat. was_paused says that the daemon did not run for a while. */
void relays_tick(struct relays *relays, bool was_paused, bool hears_coordinator, uint64_t now_us);

#endif
