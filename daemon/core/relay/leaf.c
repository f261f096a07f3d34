/* A leaf votes directly until it has reached its relay, and again once their link has ended. It never dials a
 * second time: the coordinator sees that the branch is incomplete, and gives new orders. */
#include <stdio.h>

#include "daemon/core/relay/internal.h"

void leaf_join(struct relays *relays, struct relay_duty *duty, struct relay_link *link)
{
    const struct relay_effects *effects = &relays->effects;
    relay_link_serve(link, duty, duty->order.index);
    duty->uplink = link;
    effects->send(link->io_link, ON_RELAY_LINK(JOIN, join, &duty->order));

    char text[TEXT_BYTES_MAX];
    snprintf(text, sizeof text, "voting through the relay at %s", duty->address);
    effects->notice(effects->context, text);

    /* The relay waits for this leaf from now on, and has not seen the vote that went directly. */
    effects->repeat_vote(effects->context, duty->order.group, duty->order.epoch);
}

void leaf_vote(const struct relays *relays, struct relay_duty *duty, const Rg__GroupRound *vote)
{
    relay_link_keep_vote(duty->uplink, vote);
    relays->effects.send(duty->uplink->io_link, ON_RELAY_LINK(VOTE, vote, &duty->uplink->vote));
}

void leaf_note_release(struct relay_duty *duty, const Rg__GroupRound *release)
{
    if (release->round > duty->released_round)
        duty->released_round = release->round;
}

bool leaf_awaits_release(const struct relay_duty *duty)
{
    return duty->uplink->vote.round > duty->released_round;
}

void leaf_go_direct(struct relays *relays, struct relay_duty *duty, const char *why)
{
    const struct relay_effects *effects = &relays->effects;
    if (duty->uplink && duty_is_current(relays, duty)) {
        /* The coordinator answers with its latest release, and sends the later ones directly. */
        effects->send_coordinator(effects->context, TO_COORDINATOR(RELAY_LOST, relay_lost, &duty->order));
        if (duty->uplink->vote.round > 0)
            effects->send_coordinator(effects->context, TO_COORDINATOR(VOTE, vote, &duty->uplink->vote));
        if (why) {
            char text[TEXT_BYTES_MAX];
            snprintf(text, sizeof text, "voting directly, and not through the relay at %s: %s", duty->address,
                     why);
            effects->notice(effects->context, text);
        }
    }
    duty_drop(relays, duty);
}
