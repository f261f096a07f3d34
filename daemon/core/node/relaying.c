/* The context of each effect is the node. */
#include "daemon/core/node/relaying.h"

#include "daemon/core/node/peers.h"
#include "daemon/core/node/routing.h"

/* The coordinator answers each heartbeat, so after this many without a word the link may be cut. */
enum { OUT_OF_TOUCH_HEARTBEATS = 3 };

static bool has_view(void *context, uint64_t group, uint32_t epoch)
{
    const struct node *node = context;
    return agent_has_view(node->agent, group, epoch);
}

static void repeat_vote(void *context, uint64_t group, uint32_t epoch)
{
    struct node *node = context;
    agent_repeat_vote(node->agent, group, epoch, node_now(node));
}

static void deliver_release(void *context, const Rg__GroupRound *release)
{
    struct node *node = context;
    agent_from_coordinator(node->agent, TO_AGENT(RELEASE, release, (Rg__GroupRound *)release),
                           node_now(node));
}

static void notice(void *context, const char *text)
{
    node_notice(context, false, text);
}

static bool listen_for_leaves(void *context, char address[ADDRESS_BYTES_MAX + 1])
{
    const struct node *node = context;
    return node->effects.listen_as_relay(node->effects.context, agent_host(node->agent), address);
}

static void stop_listening(void *context)
{
    const struct node *node = context;
    node->effects.stop_listening_as_relay(node->effects.context);
}

static void dial(void *context, const char *address)
{
    const struct node *node = context;
    node->effects.dial_relay(node->effects.context, address);
}

struct relays *relaying_create(struct node *node)
{
    struct relay_effects effects = {
        .context = node,
        .has_view = has_view,
        .repeat_vote = repeat_vote,
        .release = deliver_release,
        .send_coordinator = routing_send_directly,
        .notice = notice,
        .listen = listen_for_leaves,
        .stop_listening = stop_listening,
        .dial = dial,
        .send = node->effects.send,
        .close = node->effects.close,
        .read_counters = node->effects.read_counters,
    };
    return relays_create(effects, node_heartbeat_us(node));
}

void relaying_tick(struct node *node, bool was_paused, uint64_t now_us)
{
    const struct peer *uplink = node->attachment.peer;
    bool hears_coordinator =
        uplink && now_us < uplink->heard_us + OUT_OF_TOUCH_HEARTBEATS * node_heartbeat_us(node);
    relays_tick(node->relays, was_paused, hears_coordinator, now_us);
}
