/* A link is watched only while one end waits for the other, so a tree at rest sends nothing. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/base.h"
#include "daemon/core/relay/internal.h"
#include "proto/text.h"
#include "proto/transitions.h"

/* A link is lossy if TCP sends so many of its packets again within so many ticks. Each costs the whole group
 * a wait, and only on a direct link can the coordinator find out whose fault that is. */
enum { LOSSY_RESENT = 4, LOSSY_TICKS = 10 };

static const state_set relay_link_transitions[] = {
    /* A leaf has reached its relay, or the join has come. Or it is unwanted, ends or stays silent. */
    [RELAY_LINK_NEW] = TO(RELAY_LINK_SERVING) | TO(RELAY_LINK_CLOSING),
    /* Its duty ends. Or it breaks, is too slow or loses packets. */
    [RELAY_LINK_SERVING] = TO(RELAY_LINK_CLOSING),
    [RELAY_LINK_CLOSING] = FINAL_STATE,
};

static void set_state(struct relay_link *link, enum relay_link_state state)
{
    assert(TRANSITION_IS_ALLOWED(relay_link_transitions, link->state, state));
    link->state = state;
}

static bool is_relay(const struct relay_duty *duty)
{
    return duty->order.role == RG__BRANCH__ROLE__RELAY;
}

static void close_link(const struct relays *relays, struct relay_link *link)
{
    set_state(link, RELAY_LINK_CLOSING);
    link->duty = NULL;
    relays->effects.close(link->io_link);
}

struct relays *relays_create(struct relay_effects effects, uint64_t heartbeat_us)
{
    struct relays *relays = allocate(1, sizeof *relays);
    relays->effects = effects;
    relays->heartbeat_us = heartbeat_us;
    return relays;
}

void relays_destroy(struct relays *relays)
{
    assert(LIST_EMPTY(&relays->links));
    relays_forget_orders(relays);
    free(relays);
}

/* ---- Duties ---- */

bool duty_is_current(const struct relays *relays, const struct relay_duty *duty)
{
    return relays->effects.has_view(relays->effects.context, duty->order.group, duty->order.epoch);
}

bool duty_is_for(const struct relay_duty *duty, uint64_t group, uint32_t epoch)
{
    return duty->order.group == group && duty->order.epoch == epoch;
}

void duty_drop(struct relays *relays, struct relay_duty *duty)
{
    if (duty->uplink)
        close_link(relays, duty->uplink);
    for (size_t i = 0; i < BRANCH_NODES_MAX; i++)
        if (duty->leaves[i])
            close_link(relays, duty->leaves[i]);
    LIST_REMOVE(duty, entry);
    free(duty);
}

static struct relay_duty *find_duty(const struct relays *relays, uint64_t group)
{
    struct relay_duty *duty;
    LIST_FOREACH (duty, &relays->duties, entry)
        if (duty->order.group == group)
            return duty;
    return NULL;
}

static struct relay_duty *find_duty_in_epoch(const struct relays *relays, uint64_t group, uint32_t epoch)
{
    struct relay_duty *duty = find_duty(relays, group);
    return duty && duty_is_for(duty, group, epoch) ? duty : NULL;
}

static struct relay_duty *add_duty(struct relays *relays, const Rg__Branch *order)
{
    struct relay_duty *duty = allocate(1, sizeof *duty);
    duty->order = *MESSAGE(Branch, branch, .group = order->group, .epoch = order->epoch, .id = order->id,
                           .role = order->role, .index = order->index);
    LIST_INSERT_HEAD(&relays->duties, duty, entry);
    return duty;
}

/* A node that cannot listen does not answer, and the coordinator then asks another. */
static void become_relay(struct relays *relays, const Rg__Branch *order)
{
    const struct relay_effects *effects = &relays->effects;
    char address[ADDRESS_BYTES_MAX + 1];
    if (!effects->listen(effects->context, address))
        return;
    relays->is_listening = true;
    Rg__Branch answer = add_duty(relays, order)->order;
    answer.address = address;
    effects->send_coordinator(effects->context, TO_COORDINATOR(RELAY_READY, relay_ready, &answer));
}

static void become_leaf(struct relays *relays, const Rg__Branch *order)
{
    struct relay_duty *duty = add_duty(relays, order);
    text_copy_printable(duty->address, sizeof duty->address, order->address);
    relays->effects.dial(relays->effects.context, duty->address);
}

void relays_receive_order(struct relays *relays, const Rg__Branch *order)
{
    struct relay_duty *earlier = find_duty(relays, order->group);
    if (earlier && is_relay(earlier))
        duty_drop(relays, earlier);
    else if (earlier)
        leaf_go_direct(relays, earlier, NULL);

    if (!relays->effects.has_view(relays->effects.context, order->group, order->epoch))
        return;
    if (order->role == RG__BRANCH__ROLE__RELAY)
        become_relay(relays, order);
    else if (order->role == RG__BRANCH__ROLE__LEAF)
        become_leaf(relays, order);
}

void relays_forget_orders(struct relays *relays)
{
    struct relay_duty *next;
    for (struct relay_duty *duty = LIST_FIRST(&relays->duties); duty; duty = next) {
        next = LIST_NEXT(duty, entry);
        duty_drop(relays, duty);
    }
}

/* ---- Votes and releases ---- */

void relays_see_release(struct relays *relays, const Rg__GroupRound *release)
{
    struct relay_duty *duty = find_duty_in_epoch(relays, release->group, release->epoch);
    if (duty && is_relay(duty))
        collecting_spread(relays, duty, release);
    else if (duty)
        leaf_note_release(duty, release);
}

/* A vote must not overtake a report, which may say that the job allows a restart. After the answer to a
 * fence no vote follows, and a recovery is not to wait for more messages. */
static void keep_order_with(struct relays *relays, const Rg__Report *report)
{
    struct relay_duty *duty = find_duty_in_epoch(relays, report->group, report->epoch);
    if (duty && !is_relay(duty) && !report->fenced)
        leaf_go_direct(relays, duty, NULL);
}

bool relays_divert(struct relays *relays, const Rg__ToCoordinator *message)
{
    if (message->body_case == RG__TO_COORDINATOR__BODY_REPORT)
        keep_order_with(relays, message->report);
    if (message->body_case != RG__TO_COORDINATOR__BODY_VOTE)
        return false;
    struct relay_duty *duty = find_duty_in_epoch(relays, message->vote->group, message->vote->epoch);
    if (!duty || !duty->uplink)
        return false;
    leaf_vote(relays, duty, message->vote);
    return true;
}

/* ---- Links ---- */

void relay_link_serve(struct relay_link *link, struct relay_duty *duty, uint32_t index)
{
    set_state(link, RELAY_LINK_SERVING);
    link->duty = duty;
    link->index = index;
    link->asked_us = 0;
}

void relay_link_keep_vote(struct relay_link *link, const Rg__GroupRound *vote)
{
    link->vote = *vote;
    link->vote.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&rg__group_round__descriptor);
}

/* The other end finds the link closed or silent, and does the same. */
static void give_up_link(struct relays *relays, struct relay_link *link, const char *why)
{
    struct relay_duty *duty = link->duty;
    if (link->state == RELAY_LINK_NEW) {
        close_link(relays, link);
    } else if (is_relay(duty)) {
        duty->leaves[link->index] = NULL;
        close_link(relays, link);
        collecting_count(relays, duty);
    } else {
        leaf_go_direct(relays, duty, why);
    }
}

static struct relay_duty *find_dialling_leaf(const struct relays *relays, const char *address)
{
    struct relay_duty *duty;
    LIST_FOREACH (duty, &relays->duties, entry)
        if (!is_relay(duty) && !duty->uplink && strcmp(duty->address, address) == 0)
            return duty;
    return NULL;
}

struct relay_link *relays_link_opened(struct relays *relays, void *io_link, const char *dialled)
{
    struct relay_link *link = allocate(1, sizeof *link);
    *link = (struct relay_link){.io_link = io_link, .state = RELAY_LINK_NEW};
    LIST_INSERT_HEAD(&relays->links, link, entry);
    if (!dialled)
        return link;

    struct relay_duty *duty = find_dialling_leaf(relays, dialled);
    if (duty)
        leaf_join(relays, duty, link);
    else /* the order has ended meanwhile */
        close_link(relays, link);
    return link;
}

/* Returns false for a message that is out of turn. Rule 4: a vote or a release counts only in its epoch. */
static bool receive_while_serving(struct relays *relays, struct relay_link *link,
                                  const Rg__RelayMessage *message)
{
    struct relay_duty *duty = link->duty;
    switch (message->body_case) {
    case RG__RELAY_MESSAGE__BODY_VOTE:
        if (!is_relay(duty) || !duty_is_for(duty, message->vote->group, message->vote->epoch))
            return false;
        relay_link_keep_vote(link, message->vote);
        collecting_count(relays, duty);
        return true;
    case RG__RELAY_MESSAGE__BODY_RELEASE:
        if (is_relay(duty) || !duty_is_for(duty, message->release->group, message->release->epoch))
            return false;
        leaf_note_release(duty, message->release);
        relays->effects.release(relays->effects.context, message->release);
        return true;
    case RG__RELAY_MESSAGE__BODY_PING:
        relays->effects.send(link->io_link, ON_RELAY_LINK(PONG, pong, true));
        return true;
    case RG__RELAY_MESSAGE__BODY_PONG:
        link->asked_us = 0;
        return true;
    case RG__RELAY_MESSAGE__BODY_JOIN:
        return false;
    default: /* a later daemon's message, which this version can do without */
        return true;
    }
}

static bool receive(struct relays *relays, struct relay_link *link, const Rg__RelayMessage *message)
{
    if (link->state == RELAY_LINK_SERVING)
        return receive_while_serving(relays, link, message);
    return message->body_case == RG__RELAY_MESSAGE__BODY_JOIN &&
           collecting_admit(relays, link, message->join);
}

void relays_link_received(struct relays *relays, struct relay_link *link, const Rg__PeerMessage *message)
{
    if (link->state == RELAY_LINK_CLOSING)
        return;
    if (message->body_case != RG__PEER_MESSAGE__BODY_RELAY || !receive(relays, link, message->relay))
        give_up_link(relays, link, "it sent a message out of turn");
}

void relays_link_closed(struct relays *relays, struct relay_link *link)
{
    if (link->state != RELAY_LINK_CLOSING)
        give_up_link(relays, link, "the link has ended");
    LIST_REMOVE(link, entry);
    free(link);
}

/* ---- Time ---- */

static bool is_awaited(const struct relay_link *link)
{
    if (link->state == RELAY_LINK_NEW)
        return true;
    return is_relay(link->duty) ? collecting_awaits(link) : leaf_awaits_release(link->duty);
}

static bool is_lossy(const struct relays *relays, struct relay_link *link)
{
    if (++link->tick_count < LOSSY_TICKS)
        return false;
    uint32_t resent = relays->effects.read_counters(link->io_link).resent;
    uint32_t lately = resent - link->resent_before;
    link->tick_count = 0;
    link->resent_before = resent;
    return lately >= LOSSY_RESENT;
}

/* A long wait proves nothing, since a vote waits for the group's slowest member. A late pong does. */
static void watch_link(struct relays *relays, struct relay_link *link, bool was_paused, uint64_t now_us)
{
    if (link->asked_us && was_paused)
        link->asked_us = now_us;

    if (link->asked_us && now_us - link->asked_us >= relays->heartbeat_us) {
        give_up_link(relays, link, "it has not answered within a heartbeat");
    } else if (is_lossy(relays, link)) {
        give_up_link(relays, link, "the link loses packets");
    } else if (!link->asked_us && is_awaited(link)) {
        link->asked_us = now_us;
        if (link->state == RELAY_LINK_SERVING)
            relays->effects.send(link->io_link, ON_RELAY_LINK(PING, ping, true));
    }
}

/* The duties of an earlier view last until this tick, so that closing their links does not delay a recovery.
 * A relay that has lost touch with the coordinator must give up too: it would still answer its leaves' pings,
 * and so keep them waiting. */
static void drop_useless_duties(struct relays *relays, bool hears_coordinator)
{
    bool relays_any = false;
    struct relay_duty *next;
    for (struct relay_duty *duty = LIST_FIRST(&relays->duties); duty; duty = next) {
        next = LIST_NEXT(duty, entry);
        if (!duty_is_current(relays, duty) || (is_relay(duty) && !hears_coordinator))
            duty_drop(relays, duty);
        else if (is_relay(duty))
            relays_any = true;
    }
    if (relays->is_listening && !relays_any) {
        relays->is_listening = false;
        relays->effects.stop_listening(relays->effects.context);
    }
}

void relays_tick(struct relays *relays, bool was_paused, bool hears_coordinator, uint64_t now_us)
{
    drop_useless_duties(relays, hears_coordinator);
    struct relay_link *link;
    LIST_FOREACH (link, &relays->links, entry)
        if (link->state != RELAY_LINK_CLOSING)
            watch_link(relays, link, was_paused, now_us);
}
