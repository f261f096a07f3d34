/* The links between relays and their leaves. A relay's address is its name and port 2. */
#include <stdio.h>

#include "tests/sim/sim.h"

static struct sim_daemon *daemon_at(const struct wire_end *end)
{
    return (struct sim_daemon *)end->process;
}

static void write_address(const struct sim_daemon *relay, char address[ADDRESS_BYTES_MAX + 1])
{
    snprintf(address, ADDRESS_BYTES_MAX + 1, "%s:2", relay->process.name);
}

static void opened(struct wire_end *end, const char *dialled)
{
    end->handle = relays_link_opened(node_relays(daemon_at(end)->node), end, dialled);
    daemon_wake(daemon_at(end));
}

static void leaf_opened(struct wire_end *end)
{
    char address[ADDRESS_BYTES_MAX + 1];
    write_address(daemon_at(end->other), address);
    opened(end, address);
}

static void relay_opened(struct wire_end *end)
{
    opened(end, NULL);
}

static void received(struct wire_end *end, void *message)
{
    const Rg__RelayMessage *inner = ((Rg__PeerMessage *)message)->relay;
    if (inner->body_case == RG__RELAY_MESSAGE__BODY_RELEASE) {
        daemon_at(end)->tree.release_count++;
        totals.relayed_releases++;
    }
    relays_link_received(node_relays(daemon_at(end)->node), end->handle, message);
    message_free(message);
    daemon_wake(daemon_at(end));
}

static void closed(struct wire_end *end)
{
    relays_link_closed(node_relays(daemon_at(end)->node), end->handle);
    daemon_wake(daemon_at(end));
}

static const struct wire_end_type leaf_type = {
    .incoming = &rg__peer_message__descriptor, .opened = leaf_opened, .received = received, .closed = closed};
static const struct wire_end_type relay_type = {.incoming = &rg__peer_message__descriptor,
                                                .opened = relay_opened,
                                                .received = received,
                                                .closed = closed};

static struct wire_end link_end(const struct wire_end_type *type, struct sim_daemon *own,
                                const struct sim_daemon *other)
{
    struct wire_end end = network_link_end(type, own, other);
    end.more_blocks = &own->tree.cuts[other->index];
    return end;
}

bool relay_links_listen(void *context, const char *own_host, char address[ADDRESS_BYTES_MAX + 1])
{
    struct sim_daemon *daemon = context;
    if (daemon->tree.cannot_listen)
        return false;
    daemon->tree.listens = true;
    write_address(daemon, address);
    return true;
}

void relay_links_stop_listening(void *context)
{
    ((struct sim_daemon *)context)->tree.listens = false;
}

void relay_links_dial(void *context, const char *address)
{
    struct sim_daemon *leaf = context;
    struct sim_daemon *relay = &sim.daemons[address[0] - 'a'];
    bool is_cut = leaf->tree.cuts[relay->index] || relay->tree.cuts[leaf->index];
    if (relay->tree.listens && !is_cut && network_can_shake_hands(leaf, relay))
        leaf->tree.uplink = wire_open(link_end(&leaf_type, leaf, relay), link_end(&relay_type, relay, leaf));
}

struct sim_daemon *relay_links_relay_of(const struct sim_daemon *leaf)
{
    const struct wire_end *uplink = leaf->tree.uplink;
    return uplink && uplink->state == END_OPEN ? daemon_at(uplink->other) : NULL;
}
