/* Each end has an inbox of packets with their times of arrival. The start and the end of a connection travel
 * as packets too, so they keep their order with the messages. */
#include "tests/sim/wire.h"

#include <assert.h>
#include <stdlib.h>

#include "daemon/core/base.h"
#include "peer.pb-c.h"
#include "proto/transitions.h"

/* A real dialler gives up on a host that does not answer. */
enum { HANDSHAKE_MS = 1000 };

enum { LOST_ONE_IN = 8, RESEND_MS = 60 };

enum wire_packet_kind { PACKET_OPEN, PACKET_DATA, PACKET_CLOSE };

struct wire_packet {
    STAILQ_ENTRY(wire_packet) link;
    enum wire_packet_kind kind;
    uint64_t due_us; /* it arrives no sooner, and not before the packets ahead of it */
    size_t size;     /* of a PACKET_DATA's message */
    uint8_t bytes[];
};

static LIST_HEAD(, wire_end) ends;

static const state_set end_transitions[] = {
    /* Its PACKET_OPEN arrives. Or its process gives up or dies before that, and never hears of the
       connection. */
    [END_OPENING] = TO(END_OPEN) | TO(END_CLOSED),
    /* Its process closes it or dies. Or a PACKET_CLOSE arrives. */
    [END_OPEN] = TO(END_CLOSING) | TO(END_CLOSED),
    /* Its process hears of the end. */
    [END_CLOSING] = TO(END_CLOSED),
    [END_CLOSED] = FINAL_STATE,
};

static void set_state(struct wire_end *end, enum wire_end_state state)
{
    assert(TRANSITION_IS_ALLOWED(end_transitions, end->state, state));
    end->state = state;
}

static bool is_ending_or_ended(const struct wire_end *end)
{
    return end->state == END_CLOSING || end->state == END_CLOSED;
}

static void schedule_arrival(struct wire_end *end)
{
    const struct wire_packet *next = STAILQ_FIRST(&end->inbox);
    if (!next)
        return;
    if (next->due_us > world.now_us)
        timer_within(&end->arrival, next->due_us - world.now_us);
    else
        timer_within(&end->arrival, random_between(0, 40));
}

static struct wire_packet *send_packet(struct wire_end *to, enum wire_packet_kind kind, size_t size)
{
    struct wire_packet *packet = reallocate(NULL, 1, sizeof *packet + size);
    uint64_t spread_us = to->latency_us;
    if (random_one_in(50))
        spread_us *= 10;
    *packet = (struct wire_packet){.kind = kind, .size = size};
    packet->due_us = world.now_us + to->latency_us / 2 + random_between(0, spread_us);
    STAILQ_INSERT_TAIL(&to->inbox, packet, link);
    schedule_arrival(to);
    return packet;
}

/* Loses the data that would arrive after this time, and all behind it. */
static void lose_after(struct wire_end *end, uint64_t time_us)
{
    struct wire_packet *packet = STAILQ_FIRST(&end->inbox);
    STAILQ_INIT(&end->inbox);
    bool losing = false;
    for (struct wire_packet *next; packet; packet = next) {
        next = STAILQ_NEXT(packet, link);
        if (packet->due_us > time_us)
            losing = true;
        if (losing)
            free(packet);
        else
            STAILQ_INSERT_TAIL(&end->inbox, packet, link);
    }
}

static void finish(struct wire_end *end)
{
    if (end->state == END_CLOSED)
        return;
    bool was_opened = end->state != END_OPENING;
    set_state(end, END_CLOSED);
    if (was_opened)
        end->type->closed(end);
}

/* Such messages would drown the story of a trace. */
static bool is_routine(const ProtobufCMessage *message)
{
    const Rg__PeerMessage *peer = (const Rg__PeerMessage *)message;
    return message->descriptor == &rg__peer_message__descriptor &&
           (peer->body_case == RG__PEER_MESSAGE__BODY_BEAT ||
            peer->body_case == RG__PEER_MESSAGE__BODY_CONSENSUS);
}

static void hand_over(struct wire_end *end, const struct wire_packet *packet)
{
    if (end->state == END_CLOSED) {
        /* A host that has come back answers with a reset for a connection that it does not know. */
        if (end->vanished && packet->kind != PACKET_CLOSE)
            send_packet(end->other, PACKET_CLOSE, 0);
    } else if (packet->kind == PACKET_OPEN) {
        set_state(end, END_OPEN);
        end->type->opened(end);
    } else if (packet->kind == PACKET_CLOSE) {
        TRACE("%s: its connection to %s ends", end->process->name, end->other->process->name);
        finish(end);
    } else {
        void *message = protobuf_c_message_unpack(end->type->incoming, NULL, packet->size, packet->bytes);
        assert(message);
        if (world.trace_level == TRACE_ALL || (world.trace_level && !is_routine(message)))
            trace_line(message, "%s <- %s:", end->process->name, end->other->process->name);
        end->type->received(end, message);
    }
}

/* An end that is held up sets no timer. wires_wake does so afterwards. */
static void arrive(void *context)
{
    struct wire_end *end = context;
    if (end->process->pauses || end->process->host_is_off)
        return;
    if (end->state == END_CLOSING) {
        finish(end);
        schedule_arrival(end);
        return;
    }

    struct wire_packet *packet = STAILQ_FIRST(&end->inbox);
    if (!packet || *end->blocks || (end->more_blocks && *end->more_blocks))
        return;
    if (packet->due_us <= world.now_us) {
        STAILQ_REMOVE_HEAD(&end->inbox, link);
        hand_over(end, packet);
        free(packet);
    }
    schedule_arrival(end);
}

static struct wire_end *make_end(struct wire_end model)
{
    struct wire_end *end = allocate(1, sizeof *end);
    *end = model;
    end->arrival = (struct timer){.fire = arrive, .context = end};
    STAILQ_INIT(&end->inbox);
    LIST_INSERT_HEAD(&ends, end, link);
    send_packet(end, PACKET_OPEN, 0);
    return end;
}

struct wire_end *wire_open(struct wire_end first, struct wire_end second)
{
    struct wire_end *end = make_end(first);
    end->other = make_end(second);
    end->other->other = end;
    return end;
}

void wire_send(struct wire_end *end, const ProtobufCMessage *message)
{
    if (end->state != END_OPEN)
        return;
    struct wire_packet *packet =
        send_packet(end->other, PACKET_DATA, protobuf_c_message_get_packed_size(message));
    protobuf_c_message_pack(message, packet->bytes);
    end->sent++;
    if (end->can_lose && (end->process->losses || end->other->process->losses) &&
        random_one_in(LOST_ONE_IN)) {
        end->resent++;
        packet->due_us += RESEND_MS * MS;
    }
}

void wire_close(struct wire_end *end)
{
    if (is_ending_or_ended(end))
        return;
    if (end->state == END_OPEN)
        set_state(end, END_CLOSING);
    else
        set_state(end, END_CLOSED);
    timer_within(&end->arrival, 0);
    send_packet(end->other, PACKET_CLOSE, 0);
}

void wire_reset(struct wire_end *end)
{
    if (is_ending_or_ended(end))
        return;
    lose_after(end, world.now_us);
    send_packet(end, PACKET_CLOSE, 0);
}

void wires_reset(const struct wire_process *a, const struct wire_process *b)
{
    struct wire_end *end;
    LIST_FOREACH (end, &ends, link) {
        const struct wire_process *own = end->process;
        const struct wire_process *other = end->other->process;
        bool is_between_them = (own == a && other == b) || (own == b && other == a);
        if (is_between_them)
            wire_reset(end);
    }
}

void wires_drop(const struct wire_process *process)
{
    struct wire_end *end;
    LIST_FOREACH (end, &ends, link) {
        if (end->process != process || end->state == END_CLOSED)
            continue;
        lose_after(end->other, world.now_us + random_between(0, 2 * end->latency_us));
        end->vanished = process->host_is_off;
        bool handshake_is_lost = end->other->state == END_OPENING && STAILQ_EMPTY(&end->other->inbox);
        if (!end->vanished) {
            send_packet(end->other, PACKET_CLOSE, 0);
        } else if (handshake_is_lost) {
            struct wire_packet *timeout = send_packet(end->other, PACKET_CLOSE, 0);
            timeout->due_us += HANDSHAKE_MS * MS;
        }
        if (end->state == END_OPEN)
            set_state(end, END_CLOSING);
    }
    /* Only now does the core hear of them, so that nothing which it says in answer leaves
     * the dead process. */
    LIST_FOREACH (end, &ends, link)
        if (end->process == process)
            finish(end);
}

void wires_wake(void)
{
    struct wire_end *end;
    LIST_FOREACH (end, &ends, link) {
        if (end->state == END_CLOSING)
            timer_within(&end->arrival, 0);
        schedule_arrival(end);
    }
}

void wires_free(void)
{
    struct wire_end *end = LIST_FIRST(&ends);
    while (end) {
        struct wire_end *next = LIST_NEXT(end, link);
        lose_after(end, 0);
        free(end);
        end = next;
    }
    LIST_INIT(&ends);
}
