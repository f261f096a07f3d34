/* A daemon that can keep a log says in its hello where it listens. */
#include "daemon/core/node/candidates.h"

#include <stdio.h>
#include <string.h>

#include "daemon/core/node/peers.h"
#include "proto/text.h"

/* A candidate's merits. Each outweighs all that are below it. */
enum {
    MERIT_INITIAL_VOTER = 1, /* a daemon that starts dials it */
    MERIT_OWN_HOST = 2,      /* no voter would be lost with it */
    MERIT_NOT_DRAINED = 4,
};

struct endpoint {
    char host[ADDRESS_BYTES_MAX]; /* empty if the address is not HOST:PORT */
    uint16_t port;
};

static struct endpoint endpoint_of(const char *address)
{
    struct endpoint endpoint = {0};
    if (!address_parse(address, endpoint.host, &endpoint.port))
        return (struct endpoint){0};
    return endpoint;
}

static bool is_same_host(const char *address, const char *other)
{
    struct endpoint endpoint = endpoint_of(address);
    return *endpoint.host && strcmp(endpoint.host, endpoint_of(other).host) == 0;
}

static bool is_wildcard(const char *host)
{
    return strcmp(host, "0.0.0.0") == 0 || strcmp(host, "::") == 0;
}

static bool is_loopback(const char *host)
{
    return strncmp(host, "127.", strlen("127.")) == 0 || strcmp(host, "::1") == 0;
}

/* One that listens on all its addresses is reached at the one from which it dialled. If that is the loopback,
 * which would mislead other hosts, it is reached as this daemon is. Returns false if there is no address. */
static bool find_address(const struct node *node, const struct voters *present, const struct peer *peer,
                         char address[ADDRESS_BYTES_MAX + 1])
{
    struct endpoint listener = endpoint_of(peer->listens_at);
    struct endpoint reached = is_wildcard(listener.host) ? endpoint_of(peer->address) : listener;
    const struct voter *self = voters_find(present, node_name(node));
    if (is_wildcard(listener.host) && is_loopback(reached.host) && self)
        reached = endpoint_of(self->address);
    int length = snprintf(address, ADDRESS_BYTES_MAX + 1, strchr(reached.host, ':') ? "[%s]:%u" : "%s:%u",
                          reached.host, listener.port);
    if (!*reached.host || length > ADDRESS_BYTES_MAX)
        return false;
    for (size_t i = 0; i < present->count; i++)
        if (strcmp(present->list[i].address, address) == 0)
            return false;
    return true;
}

/* A host may go by a name in one address and by a number in another, so the links' origins count too. */
static bool shares_a_voters_host(const struct node *node, const struct voters *present,
                                 const struct known_node *known, const char *address)
{
    for (size_t i = 0; i < present->count; i++) {
        const struct known_node *voter = node_table_find(&node->known_nodes, present->list[i].name);
        if (is_same_host(address, present->list[i].address) ||
            (voter && is_same_host(known->address, voter->address)))
            return true;
    }
    return false;
}

static unsigned merit_of(const struct node *node, const struct voters *present,
                         const struct known_node *known, const char *address)
{
    unsigned merit = 0;
    if (voters_find(&node->settings.voters, known->name))
        merit += MERIT_INITIAL_VOTER;
    if (!shares_a_voters_host(node, present, known, address))
        merit += MERIT_OWN_HOST;
    if (!drains_find(&node->state.drains, known->name) &&
        !quarantines_find(&node->state.quarantines, known->name))
        merit += MERIT_NOT_DRAINED;
    return merit;
}

/* The link of a node that has just been lost stays open until silence_timeout. */
static bool is_willing(const struct node *node, const struct known_node *known, uint64_t now_us)
{
    return known->peer && *known->peer->listens_at && known->attached_term == node->leading_term &&
           now_us - known->heard_us < node_silence_timeout_us(node) / 2;
}

size_t candidates_find(void *context, const struct voters *present, const struct voters *shunned,
                       struct voter *best)
{
    struct node *node = context;
    const struct node_table *nodes = &node->known_nodes;
    uint64_t now_us = node_now(node).us;
    /* Ties go to the first from a random start, so that unfit nodes cannot keep all the turns. */
    uint32_t start;
    node_fill_random(node, &start, sizeof start);

    size_t count = 0;
    unsigned best_merit = 0;
    for (size_t i = 0; i < nodes->count; i++) {
        const struct known_node *known = nodes->entries[(start + i) % nodes->count];
        if (!is_willing(node, known, now_us) || voters_find(present, known->name) ||
            voters_find(shunned, known->name))
            continue;
        struct voter voter = {0};
        memcpy(voter.name, known->name, sizeof voter.name);
        if (!find_address(node, present, known->peer, voter.address))
            continue;
        unsigned merit = merit_of(node, present, known, voter.address);
        if (count == 0 || merit > best_merit) {
            *best = voter;
            best_merit = merit;
        }
        count++;
    }
    return count;
}
