#include "tests/bench/scale/relaying.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/base.h"

struct fleet_relay_link {
    struct scale_wire wire; /* first, so that a wire stands for its link */
    LIST_ENTRY(fleet_relay_link) entry;
    struct fleet_relaying *owner;
    struct relay_link *handle; /* NULL until the handshake's end */
    char dialled[32];          /* empty if it was accepted */
};

static struct fleet_relay_link *add_link(struct fleet_relaying *owner)
{
    struct fleet_relay_link *link = allocate(1, sizeof *link);
    link->owner = owner;
    LIST_INSERT_HEAD(&owner->links, link, entry);
    return link;
}

static void on_opened(struct scale_wire *wire)
{
    struct fleet_relay_link *link = (struct fleet_relay_link *)wire;
    link->handle = relays_link_opened(link->owner->relays, wire, *link->dialled ? link->dialled : NULL);
}

static void on_message(struct scale_wire *wire, ProtobufCBinaryData bytes)
{
    struct fleet_relay_link *link = (struct fleet_relay_link *)wire;
    Rg__PeerMessage *message = rg__peer_message__unpack(&unfailing_allocator, bytes.len, bytes.data);
    relays_link_received(link->owner->relays, link->handle, message);
    message_free(message);
}

static void on_closed(struct scale_wire *wire)
{
    struct fleet_relay_link *link = (struct fleet_relay_link *)wire;
    if (link->handle)
        relays_link_closed(link->owner->relays, link->handle);
    LIST_REMOVE(link, entry);
    free(link);
}

static struct scale_wire *on_accepting(struct scale_wire *port)
{
    return &add_link((struct fleet_relaying *)port)->wire;
}

static const struct scale_wire_listener listener = {
    .opened = on_opened, .received = on_message, .closed = on_closed, .accepting = on_accepting};

static bool listen_for_leaves(void *context, char address[ADDRESS_BYTES_MAX + 1])
{
    struct fleet_relaying *relaying = context;
    if (relaying->port.state == WIRE_CLOSED)
        relaying->port_number = wire_listen(&relaying->port, &listener, 0);
    snprintf(address, ADDRESS_BYTES_MAX + 1, "127.0.0.1:%d", relaying->port_number);
    return true;
}

static void stop_listening(void *context)
{
    wire_stop_listening(&((struct fleet_relaying *)context)->port);
}

static void dial(void *context, const char *address)
{
    struct fleet_relay_link *link = add_link(context);
    snprintf(link->dialled, sizeof link->dialled, "%s", address);
    if (!wire_try_dial(&link->wire, &listener, atoi(strchr(address, ':') + 1)))
        on_closed(&link->wire);
}

static void send_message(void *wire, const Rg__PeerMessage *message)
{
    wire_send(wire, &message->base);
}

static void close_link(void *wire)
{
    wire_hang_up(wire);
}

static struct link_counters read_counters(void *wire)
{
    return (struct link_counters){0};
}

static void ignore_notice(void *context, const char *text)
{
}

void relaying_init(struct fleet_relaying *relaying, struct relay_effects effects, uint64_t heartbeat_us)
{
    effects.notice = ignore_notice;
    effects.listen = listen_for_leaves;
    effects.stop_listening = stop_listening;
    effects.dial = dial;
    effects.send = send_message;
    effects.close = close_link;
    effects.read_counters = read_counters;
    relaying->relays = relays_create(effects, heartbeat_us);
}

void relaying_abandon(struct fleet_relaying *relaying)
{
    wire_abandon(&relaying->port);
    struct fleet_relay_link *link;
    LIST_FOREACH (link, &relaying->links, entry)
        wire_abandon(&link->wire);
}

bool relaying_is_in_tree(const struct fleet_relaying *relaying)
{
    const struct fleet_relay_link *link = LIST_FIRST(&relaying->links);
    return relaying->port.state == WIRE_LISTENING || (link && link->handle);
}
