/* Usage: scale_bare NODES KEY_FILE LOG_FILE PORT [FOLLOWER_PORT...]
 * Stands in for a voter, to show what the network, TLS and the disk alone cost. It exchanges the same rounds
 * of messages as regroupd, but counts them without decoding them, and keeps no members. Given followers, it
 * leads. A view goes out once a record is synced here and on one follower. */
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/core/base.h"
#include "peer.pb-c.h"
#include "proto/envelope.h"
#include "tests/bench/scale/fleet.h"
#include "tests/bench/scale/wire.h"

enum { FOLLOWERS_MAX = 2, RECORD_BYTES = 256 };

/* The numbers of fields in proto/peer.proto. */
enum { REPORT_EPOCH = 2, REPORT_MEMBER = 3, REPORT_FENCED = 4, MEMBER_RULE = 2 };

/* From a node, or from the leader to a follower. */
struct bare_link {
    struct scale_wire wire; /* first, so that a wire stands for its link */
    uint32_t fenced_epoch;  /* the latest whose fence the node has answered */
};

static size_t node_count;
static struct bare_link *accepted_links;
static size_t accepted_count;
static struct scale_wire followers[FOLLOWERS_MAX];
static size_t follower_count;
static size_t acknowledged[FOLLOWERS_MAX];             /* records, by each follower */
static size_t founder_count, vote_count, fenced_count; /* messages of each kind, since the start */
static uint32_t epoch, fence_epoch;                    /* of the latest view, and of the latest fence */
static uint64_t rounds;                                /* released so far */
static int log_fd;

/* Just enough of protobuf's encoding to pick a field out of a message. Each take moves past what it read. */

static uint64_t take_varint(ProtobufCBinaryData *bytes)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64 && bytes->len > 0; shift += 7) {
        uint8_t byte = *bytes->data;
        bytes->data++;
        bytes->len--;
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (!(byte & 0x80))
            break;
    }
    return value;
}

struct bare_field {
    uint64_t number;
    uint64_t value;            /* of a varint; for any other field, its size */
    ProtobufCBinaryData inner; /* the bytes of such another field */
};

static struct bare_field take_field(ProtobufCBinaryData *bytes)
{
    uint64_t key = take_varint(bytes);
    uint64_t wire_type = key & 7;
    struct bare_field field = {.number = key >> 3};
    if (wire_type == PROTOBUF_C_WIRE_TYPE_64BIT)
        field.value = sizeof(uint64_t);
    else
        field.value = take_varint(bytes);

    if (wire_type != PROTOBUF_C_WIRE_TYPE_VARINT && field.value <= bytes->len) {
        field.inner = (ProtobufCBinaryData){.len = field.value, .data = bytes->data};
        bytes->data += field.value;
        bytes->len -= field.value;
    }
    return field;
}

static uint64_t find_value(ProtobufCBinaryData bytes, uint64_t number)
{
    while (bytes.len > 0) {
        struct bare_field field = take_field(&bytes);
        if (field.number == number)
            return field.value;
    }
    return 0;
}

static bool accuses(ProtobufCBinaryData report)
{
    while (report.len > 0) {
        struct bare_field field = take_field(&report);
        if (field.number == REPORT_MEMBER && find_value(field.inner, MEMBER_RULE))
            return true;
    }
    return false;
}

static void broadcast(Rg__ToAgent *to_agent)
{
    uint8_t frame[RECORD_BYTES];
    const ProtobufCMessage *message = &TO_PEER(TO_AGENT, to_agent, to_agent)->base;
    size_t size = frame_size(message);
    frame_pack(message, frame);
    for (size_t i = 0; i < accepted_count; i++)
        wire_send_frame(&accepted_links[i].wire, frame, size);
}

static void send_record(struct scale_wire *wire, size_t size)
{
    static uint8_t record[RECORD_BYTES];
    ProtobufCBinaryData bytes = {.len = size, .data = record};
    wire_send(wire, &TO_PEER(CONSENSUS, consensus, bytes)->base);
}

static void store_record(void)
{
    static const uint8_t record[RECORD_BYTES] = {1};
    if (write(log_fd, record, sizeof record) != sizeof record || fdatasync(log_fd) != 0)
        err(1, "cannot write the log");
}

static void replicate_record(void)
{
    for (size_t i = 0; i < follower_count; i++)
        send_record(&followers[i], RECORD_BYTES);
    store_record();
}

static bool is_leader(void)
{
    return follower_count > 0;
}

/* A follower gets a record, and the leader its acknowledgement. The first one of those commits the view. */
static void on_consensus(struct scale_wire *wire)
{
    if (!is_leader()) {
        store_record();
        send_record(wire, 1);
        return;
    }
    size_t follower = wire - followers;
    acknowledged[follower]++;
    if (acknowledged[follower] <= epoch)
        return;
    epoch++;
    broadcast(TO_AGENT(VIEW, view, MESSAGE(View, view, .group = 1, .epoch = epoch, .step = rounds)));
}

static void on_founder(void)
{
    founder_count++;
    if (founder_count == node_count * FLEET_MEMBERS_PER_NODE)
        replicate_record();
}

static void on_vote(void)
{
    vote_count++;
    if (vote_count % node_count != 0)
        return;
    rounds++;
    broadcast(TO_AGENT(RELEASE, release, GROUP_ROUND(1, epoch, rounds)));
}

static void on_report(struct bare_link *link, ProtobufCBinaryData report)
{
    if (find_value(report, REPORT_EPOCH) != epoch)
        return;
    if (fence_epoch < epoch && accuses(report)) {
        fence_epoch = epoch;
        broadcast(TO_AGENT(FENCE, fence, GROUP_EPOCH(1, epoch)));
    } else if (link->fenced_epoch < epoch && find_value(report, REPORT_FENCED)) {
        link->fenced_epoch = epoch;
        fenced_count++;
        if (fenced_count % node_count == 0)
            replicate_record();
    }
}

static void send_beat(struct scale_wire *wire)
{
    uint64_t term = is_leader() ? 1 : 0;
    wire_send(wire, &TO_PEER(BEAT, beat, MESSAGE(Beat, beat, .term = term))->base);
}

static void on_message(struct scale_wire *wire, ProtobufCBinaryData message)
{
    struct bare_field outer = take_field(&message);
    if (outer.number == RG__PEER_MESSAGE__BODY_HELLO || outer.number == RG__PEER_MESSAGE__BODY_BEAT)
        send_beat(wire);
    if (outer.number == RG__PEER_MESSAGE__BODY_CONSENSUS)
        on_consensus(wire);
    if (outer.number != RG__PEER_MESSAGE__BODY_TO_COORDINATOR)
        return;
    struct bare_field body = take_field(&outer.inner);
    if (body.number == RG__TO_COORDINATOR__BODY_JOIN)
        on_founder();
    else if (body.number == RG__TO_COORDINATOR__BODY_VOTE)
        on_vote();
    else if (body.number == RG__TO_COORDINATOR__BODY_REPORT)
        on_report((struct bare_link *)wire, body.inner);
}

static void ignore(struct scale_wire *wire)
{
}

static struct scale_wire *on_accepting(struct scale_wire *port)
{
    if (accepted_count > node_count) /* a follower also has the leader */
        errx(1, "more links than nodes");
    return &accepted_links[accepted_count++].wire;
}

int main(int argc, char **argv)
{
    if (argc < 5 || argc > 5 + FOLLOWERS_MAX || atoi(argv[1]) < 1)
        errx(2, "usage: scale_bare NODES KEY_FILE LOG_FILE PORT [FOLLOWER_PORT...]");
    node_count = atoi(argv[1]);
    accepted_links = allocate(node_count + 1, sizeof *accepted_links);
    log_fd = open(argv[3], O_WRONLY | O_CREAT | O_APPEND, 0600);
    if (log_fd < 0)
        err(1, "%s", argv[3]);
    static const struct scale_wire_listener listener = {
        .opened = ignore, .received = on_message, .closed = ignore, .accepting = on_accepting};
    static struct scale_wire port;
    wires_init(argv[2]);
    wire_listen(&port, &listener, atoi(argv[4]));
    for (int i = 5; i < argc; i++) {
        struct scale_wire *follower = &followers[follower_count++];
        wire_dial(follower, &listener, atoi(argv[i]));
        while (follower->state != WIRE_OPEN)
            wires_poll(-1);
    }
    puts("ready");
    fflush(stdout);
    for (;;)
        wires_poll(-1);
}
