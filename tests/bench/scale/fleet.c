/* Each stand-in speaks the agent's side of proto/peer.proto, with just enough state to answer truthfully. */
#include "tests/bench/scale/fleet.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "daemon/core/node/node.h"
#include "peer.pb-c.h"
#include "proto/envelope.h"
#include "proto/page.h"
#include "proto/transitions.h"
#include "tests/bench/scale/relaying.h"
#include "tests/bench/scale/wire.h"

enum {
    MEMBERS = FLEET_MEMBERS_PER_NODE,
    HEARTBEAT_US = 300000,  /* as a daemon's at default settings */
    POSITIONS_US = 1000000, /* likewise */
    HANDSHAKES_MAX = 48,    /* under way at a time */
    TIMEOUT_MS = 120000,
    PIDS_MAX = 4000000,
};

enum fleet_member_state { MEMBER_ALIVE, MEMBER_DEAD, MEMBER_GONE };

static const state_set member_transitions[] = {
    /* The driver kills it, and its node reports that. */
    [MEMBER_ALIVE] = TO(MEMBER_DEAD),
    /* The next view comes. */
    [MEMBER_DEAD] = TO(MEMBER_GONE),
    [MEMBER_GONE] = FINAL_STATE,
};

/* A node's link to one voter. */
struct fleet_uplink {
    struct scale_wire wire; /* first, so that a wire stands for its uplink */
    struct fleet_node *node;
    bool is_greeted; /* the voter has sent a heartbeat */
};

struct fleet_node {
    struct fleet_relaying relaying; /* first, as relaying_init needs */
    char name[16];
    uint32_t first_id; /* of its members, whose ids are consecutive */
    enum fleet_member_state members[MEMBERS];
    struct fleet_uplink uplinks[FLEET_VOTERS];
    struct fleet_uplink *attachment; /* to its coordinator; NULL without one */
    uint64_t term;                   /* of that coordinator, or 0 */
    uint64_t ticks;
    uint64_t positions_sent_us;
    uint64_t voted, released; /* rounds */
    uint32_t epoch;           /* of its latest view; 0 before the first */
    bool is_fenced, is_built; /* in that view */
    bool has_joined;          /* it has sent its founders' joins */
    bool is_lost;
};

struct fleet_summary fleet;
static struct fleet_node *nodes;
static size_t node_count;
static size_t next_dial;  /* counts through the uplinks of all nodes */
static size_t handshakes; /* links that are dialled, and not yet greeted */
static int voter_ports[FLEET_VOTERS];
static uint64_t started_us, ticks, group, vote_round;
static Rg__Origin origin = RG__ORIGIN__INIT;

uint64_t fleet_now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * UINT64_C(1000000) + now.tv_nsec / 1000;
}

static void set_member_state(struct fleet_node *node, size_t member, enum fleet_member_state state)
{
    assert(TRANSITION_IS_ALLOWED(member_transitions, node->members[member], state));
    node->members[member] = state;
}

static void send_directly(void *context, const Rg__ToCoordinator *message)
{
    const struct fleet_node *node = context;
    if (!node->attachment)
        return;
    if (message->body_case == RG__TO_COORDINATOR__BODY_VOTE ||
        message->body_case == RG__TO_COORDINATOR__BODY_RELAYED_VOTE)
        fleet.vote_messages++;
    wire_send(&node->attachment->wire,
              &TO_PEER(TO_COORDINATOR, to_coordinator, (Rg__ToCoordinator *)message)->base);
}

static void send_to_coordinator(const struct fleet_node *node, Rg__ToCoordinator *message)
{
    if (!relays_divert(node->relaying.relays, message))
        send_directly((void *)node, message);
}

/* Random to look at, so that no encoding gains from a pattern that real founders lack. */
static uint64_t scramble(uint64_t number)
{
    uint64_t bits = (number + 1) * UINT64_C(0x9e3779b97f4a7c15);
    return (bits ^ bits >> 31) * UINT64_C(0xbf58476d1ce4e5b9);
}

/* A launcher starts a node's members one after another, so their pids are near each other. */
static uint32_t pid_of(const struct fleet_node *node, uint32_t id)
{
    return (uint32_t)(scramble(node->first_id) % PIDS_MAX + (id - node->first_id) * 8 + scramble(id) % 8);
}

static void send_founders(const struct fleet_node *node)
{
    uint32_t size = (uint32_t)node_count * MEMBERS;
    Rg__Settings *settings =
        MESSAGE(Settings, settings, .size = size, .min_size = size / 2, .backend = "nccl",
                .rebuild = RG__REBUILD__REBUILD_AUTO, .stall_timeout_ms = 5 * TIMEOUT_MS,
                .rebuild_timeout_ms = TIMEOUT_MS, .newcomer_timeout_ms = TIMEOUT_MS);
    for (uint32_t id = node->first_id; id < node->first_id + MEMBERS; id++) {
        Rg__Join *join = MESSAGE(Join, join, .name = "scale", .member = id, .settings = settings,
                                 .timeout_ms = TIMEOUT_MS);
        send_to_coordinator(node,
                            TO_COORDINATOR(JOIN, join,
                                           MESSAGE(ForwardedJoin, forwarded_join, .session_id = scramble(id),
                                                   .pid = pid_of(node, id), .join = join)));
    }
}

static void send_report(const struct fleet_node *node)
{
    Rg__MemberReport members[MEMBERS], *pointers[MEMBERS];
    Rg__Report *report =
        MESSAGE(Report, report, .group = group, .epoch = node->epoch, .members = pointers,
                .fenced = node->is_fenced, .built = node->is_built, .synced = node->released > 0);
    for (uint32_t i = 0; i < MEMBERS; i++) {
        if (node->members[i] == MEMBER_GONE)
            continue;
        Rg__MemberReport *member = &members[i];
        pointers[report->n_members++] = member;
        *member = *MESSAGE(MemberReport, member_report, .id = node->first_id + i, .layout = LAYOUT_STATELESS);
        if (node->members[i] == MEMBER_DEAD) {
            member->rule = RG__RULE__RULE_DIED;
            member->evidence = DEATH_BY_FUTEX;
        }
        if (node->is_fenced) {
            member->epoch = node->epoch;
            member->intact_epoch = node->epoch;
            member->stopped_epoch = node->epoch;
            member->committed = node->released;
            member->prepared = node->voted;
        }
    }
    send_to_coordinator(node, TO_COORDINATOR(REPORT, report, report));
}

static void send_vote(const struct fleet_node *node)
{
    Rg__GroupRound *vote = GROUP_ROUND(group, node->epoch, node->voted);
    vote->awaited = node->voted;
    send_to_coordinator(node, TO_COORDINATOR(VOTE, vote, vote));
}

static void send_positions(const struct fleet_node *node)
{
    Rg__Position positions[MEMBERS], *pointers[MEMBERS];
    Rg__Positions *progress =
        MESSAGE(Positions, positions, .group = group, .epoch = node->epoch, .positions = pointers);
    for (uint32_t i = 0; i < MEMBERS; i++) {
        positions[i] =
            *MESSAGE(Position, position, .id = node->first_id + i, .doing = RG__POSITION__DOING__COMPUTING,
                     .round = node->released, .step = node->released, .still_ms = 100, .lead_us = 100000);
        if (node->members[i] == MEMBER_ALIVE)
            pointers[progress->n_positions++] = &positions[i];
    }
    send_to_coordinator(node, TO_COORDINATOR(POSITIONS, positions, progress));
}

static void tick(struct fleet_node *node, uint64_t now_us)
{
    if (node->is_lost)
        return;
    node->ticks++;
    relays_tick(node->relaying.relays, false, node->attachment != NULL, now_us);
    for (struct fleet_uplink *uplink = node->uplinks; uplink < node->uplinks + FLEET_VOTERS; uplink++) {
        bool is_standby = node->attachment && uplink != node->attachment;
        if (is_standby && node->ticks % STANDBY_HEARTBEATS != 0)
            continue;
        Rg__Beat *beat = MESSAGE(Beat, beat, .term = uplink == node->attachment ? node->term : 0);
        wire_send(&uplink->wire, &TO_PEER(BEAT, beat, beat)->base);
    }
    if (!node->epoch)
        return;
    if (node->is_fenced || !node->is_built)
        send_report(node);
    if (now_us >= node->positions_sent_us + POSITIONS_US) {
        node->positions_sent_us = now_us;
        send_positions(node);
    }
}

/* A term of 0 detaches the node. */
static void attach(struct fleet_node *node, struct fleet_uplink *uplink, uint64_t term)
{
    if (node->term != 0 && node->term == fleet.term)
        fleet.attached--;
    relays_forget_orders(node->relaying.relays);
    node->term = term;
    node->attachment = term ? uplink : NULL;
    if (!term)
        return;
    if (term > fleet.term) {
        fleet.term = term;
        fleet.attached = 0;
        fleet.coordinator = (int)(uplink - node->uplinks);
    }
    if (term == fleet.term)
        fleet.attached++;

    Rg__ViewRef *view_ref =
        MESSAGE(ViewRef, view_ref, .group = group, .epoch = node->epoch, .origin = &origin);
    Rg__Attach *message = MESSAGE(Attach, attach, .term = term, .view_refs = &view_ref);
    if (node->epoch)
        message->n_view_refs = 1;
    send_to_coordinator(node, TO_COORDINATOR(ATTACH, attach, message));
    if (node->epoch && node->voted)
        send_vote(node);
    if (node->epoch)
        send_report(node);
    else if (node->has_joined)
        send_founders(node);
}

static void count_departures(const Rg__View *view)
{
    for (size_t i = 0; i < view->n_departed; i++) {
        uint32_t id = view->departed[i]->member->id;
        const struct fleet_node *node = &nodes[id / MEMBERS];
        fleet.departed++;
        if (!node->is_lost && node->members[id % MEMBERS] == MEMBER_ALIVE)
            fleet.falsely_departed++;
    }
}

static void install(struct fleet_node *node, const Rg__View *view)
{
    if (view->epoch <= node->epoch || (view->is_difference && view->epoch != node->epoch + 1))
        return;
    if (*view->failure || view->step != node->released)
        errx(1, "%s got a wrong view of epoch %u. %s", node->name, view->epoch, view->failure);
    if (view->epoch > fleet.epoch) {
        group = view->group;
        if (view->origin)
            origin = *view->origin;
        fleet.epoch = view->epoch;
        fleet.in_epoch = 0;
        count_departures(view);
    }
    if (view->epoch == fleet.epoch)
        fleet.in_epoch++;
    node->epoch = view->epoch;
    node->is_fenced = false;
    node->is_built = false;
    for (size_t i = 0; i < MEMBERS; i++)
        if (node->members[i] == MEMBER_DEAD)
            set_member_state(node, i, MEMBER_GONE);
}

static bool has_view(void *context, uint64_t group_id, uint32_t epoch)
{
    return group_id == group && epoch == ((struct fleet_node *)context)->epoch;
}

static void repeat_vote(void *context, uint64_t group_id, uint32_t epoch)
{
    if (has_view(context, group_id, epoch))
        send_vote(context);
}

static void take_release(void *context, const Rg__GroupRound *release)
{
    struct fleet_node *node = context;
    if (release->round <= node->released)
        return;
    if (release->round > node->voted)
        errx(1, "%s got the release of a round that it has not voted for", node->name);
    node->released = release->round;
    if (node->released == vote_round)
        fleet.released++;
}

static void receive_from_coordinator(struct fleet_node *node, const Rg__ToAgent *message)
{
    if (message->body_case == RG__TO_AGENT__BODY_VIEW) {
        install(node, message->view);
    } else if (message->body_case == RG__TO_AGENT__BODY_COMPACT_VIEW) {
        install(node, message->compact_view->view);
    } else if (message->body_case == RG__TO_AGENT__BODY_FENCE && message->fence->epoch == node->epoch) {
        node->is_fenced = true;
        send_report(node);
    } else if (message->body_case == RG__TO_AGENT__BODY_RELEASE) {
        fleet.vote_messages++;
        relays_see_release(node->relaying.relays, message->release);
        take_release(node, message->release);
    } else if (message->body_case == RG__TO_AGENT__BODY_BRANCH) {
        relays_receive_order(node->relaying.relays, message->branch);
    } else if (message->body_case == RG__TO_AGENT__BODY_REPLY) {
        errx(1, "%s was refused: %s", node->name, message->reply->message->refusal->reason);
    }
}

/* The latest message of one class of sizes, as bytes and decoded. */
struct fleet_decoded {
    uint8_t *bytes;
    size_t size;
    Rg__PeerMessage *message;
};

/* Real nodes decode a view side by side. These share one core, so they decode it once and compare the bytes.
 * Smaller messages are kept apart, so that a heartbeat or a node's own members do not displace a view. */
static const Rg__PeerMessage *decode(ProtobufCBinaryData bytes)
{
    enum { MEDIUM_BYTES = 100, LARGE_BYTES = 1000 };
    static struct fleet_decoded by_size[3];
    struct fleet_decoded *kept = &by_size[(bytes.len >= MEDIUM_BYTES) + (bytes.len >= LARGE_BYTES)];
    if (kept->message && kept->size == bytes.len && memcmp(kept->bytes, bytes.data, bytes.len) == 0)
        return kept->message;

    message_free(kept->message);
    kept->size = bytes.len;
    kept->bytes = reallocate(kept->bytes, bytes.len + 1, 1);
    memcpy(kept->bytes, bytes.data, bytes.len);
    kept->message = rg__peer_message__unpack(NULL, bytes.len, bytes.data);
    if (!kept->message)
        errx(1, "a voter sent a malformed message");
    return kept->message;
}

static void on_message(struct scale_wire *wire, ProtobufCBinaryData bytes)
{
    struct fleet_uplink *uplink = (struct fleet_uplink *)wire;
    struct fleet_node *node = uplink->node;
    const Rg__PeerMessage *message = decode(bytes);
    if (message->body_case == RG__PEER_MESSAGE__BODY_REFUSAL)
        errx(1, "%s was refused: %s", node->name, message->refusal->reason);
    if (message->body_case == RG__PEER_MESSAGE__BODY_TO_AGENT && uplink == node->attachment)
        receive_from_coordinator(node, message->to_agent);
    if (message->body_case != RG__PEER_MESSAGE__BODY_BEAT)
        return;
    if (!uplink->is_greeted) {
        uplink->is_greeted = true;
        handshakes--;
        fleet.greeted_links++;
    }
    uint64_t term = message->beat->term;
    bool own_coordinator_changed = uplink == node->attachment && term != node->term;
    if (own_coordinator_changed || term > node->term)
        attach(node, uplink, term);
}

static void on_opened(struct scale_wire *wire)
{
    struct fleet_node *node = ((struct fleet_uplink *)wire)->node;
    Rg__PeerHello *hello =
        MESSAGE(PeerHello, peer_hello, .oldest_version = PEER_PROTOCOL_VERSION,
                .newest_version = PEER_PROTOCOL_VERSION, .node = node->name, .boot = node->first_id + 1);
    hello->reads_compact_views = true;
    hello->relays = true;
    wire_send(wire, &TO_PEER(HELLO, hello, hello)->base);
}

static void on_closed(struct scale_wire *wire)
{
    struct fleet_uplink *uplink = (struct fleet_uplink *)wire;
    if (!uplink->is_greeted)
        errx(1, "a voter hung up on %s before its first heartbeat", uplink->node->name);
    uplink->is_greeted = false;
    fleet.greeted_links--;
    fleet.closed_links++;
    if (uplink == uplink->node->attachment)
        attach(uplink->node, uplink, 0);
}

static const struct scale_wire_listener listener = {
    .opened = on_opened, .received = on_message, .closed = on_closed};

void fleet_init(size_t count, const char *key_file, const int ports[FLEET_VOTERS])
{
    wires_init(key_file);
    memcpy(voter_ports, ports, sizeof voter_ports);
    nodes = allocate(count, sizeof *nodes);
    node_count = count;
    fleet.nodes = count;
    started_us = fleet_now_us();
    for (uint32_t i = 0; i < count; i++) {
        snprintf(nodes[i].name, sizeof nodes[i].name, "node%04u", i);
        nodes[i].first_id = i * MEMBERS;
        struct relay_effects effects = {.context = &nodes[i],
                                        .has_view = has_view,
                                        .repeat_vote = repeat_vote,
                                        .release = take_release,
                                        .send_coordinator = send_directly};
        relaying_init(&nodes[i].relaying, effects, HEARTBEAT_US);
        nodes[i].ticks = i; /* so that the standby heartbeats are spread too */
        for (size_t voter = 0; voter < FLEET_VOTERS; voter++)
            nodes[i].uplinks[voter].node = &nodes[i];
    }
}

void fleet_dial(void)
{
    next_dial = 0;
}

void fleet_turn(void)
{
    for (; next_dial < node_count * FLEET_VOTERS && handshakes < HANDSHAKES_MAX; next_dial++) {
        struct scale_wire *wire = &nodes[next_dial / FLEET_VOTERS].uplinks[next_dial % FLEET_VOTERS].wire;
        if (wire->state != WIRE_CLOSED)
            continue;
        handshakes++;
        wire_dial(wire, &listener, voter_ports[next_dial % FLEET_VOTERS]);
    }
    /* The nodes' ticks are spread evenly over the interval, and none is skipped. */
    uint64_t now_us = fleet_now_us();
    for (; ticks < (now_us - started_us) * node_count / HEARTBEAT_US; ticks++)
        tick(&nodes[ticks % node_count], now_us);
    fleet_answer();
}

void fleet_answer(void)
{
    wires_poll(1);
}

size_t fleet_count_in_tree(void)
{
    size_t count = 0;
    for (const struct fleet_node *node = nodes; node < nodes + node_count; node++)
        if (!node->is_lost && relaying_is_in_tree(&node->relaying))
            count++;
    return count;
}

void fleet_join(void)
{
    for (struct fleet_node *node = nodes; node < nodes + node_count; node++) {
        node->has_joined = true;
        send_founders(node);
    }
}

void fleet_report_built(void)
{
    for (struct fleet_node *node = nodes; node < nodes + node_count; node++) {
        node->is_built = true;
        node->positions_sent_us = fleet_now_us() - POSITIONS_US * (node - nodes) / node_count;
        send_report(node);
    }
}

void fleet_vote(void)
{
    vote_round++;
    fleet.released = 0;
    for (struct fleet_node *node = nodes; node < nodes + node_count; node++) {
        node->voted = vote_round;
        send_vote(node);
    }
}

void fleet_kill_member(size_t index)
{
    struct fleet_node *node = &nodes[index];
    size_t member = 0;
    while (member < MEMBERS - 1 && node->members[member] != MEMBER_ALIVE)
        member++;
    if (member == MEMBERS - 1)
        errx(1, "%s is down to its last member", node->name);
    set_member_state(node, member, MEMBER_DEAD);
    send_report(node);
}

size_t fleet_lose_nodes(size_t first, size_t count)
{
    size_t member_count = 0;
    for (struct fleet_node *node = nodes + first; node < nodes + first + count; node++) {
        for (size_t i = 0; i < MEMBERS; i++)
            member_count += node->members[i] != MEMBER_GONE;
        node->is_lost = true;
        fleet.nodes--;
        fleet.in_epoch--;
        relaying_abandon(&node->relaying);
        attach(node, NULL, 0);
        for (size_t voter = 0; voter < FLEET_VOTERS; voter++)
            wire_abandon(&node->uplinks[voter].wire);
    }
    return member_count;
}
