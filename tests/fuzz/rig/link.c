/* The links between the daemons. */
#include "tests/fuzz/rig/rig.h"

static uint8_t who_of(const struct link_end *end)
{
    const struct link_end *ends = end->link->ends;
    return LINK(ends[0].daemon - rig.daemons, ends[1].daemon - rig.daemons, end - ends);
}

struct link *link_named(uint8_t who)
{
    return rig.layout == VOTER_AND_PLAIN_NODE ? &rig.links[1][0]
                                              : &rig.links[who % DAEMONS][who / DAEMONS % DAEMONS];
}

void link_carry(void *end, const Rg__PeerMessage *message)
{
    struct link *link = ((struct link_end *)end)->link;
    struct link_end *other = &link->ends[end == link->ends];
    if (link->is_open)
        pipe_send(&other->inbox, &message->base, TO_PEER, who_of(other));
}

void link_ask_to_close(void *end)
{
    ((struct link_end *)end)->link->is_closing = true;
}

/* first is NULL, or the input that comes before the hello. */
static void open_link(struct daemon *dialler, struct daemon *voter, const struct step *first)
{
    struct link *link = &rig.links[dialler - rig.daemons][voter - rig.daemons];
    *link = (struct link){.ends = {{.link = link, .daemon = dialler}, {.link = link, .daemon = voter}},
                          .is_open = true};
    for (int side = 0; side < 2; side++)
        pipe_open(&link->ends[side].inbox, &rg__peer_message__descriptor, PEER_BYTES_MAX);
    if (first)
        pipe_inject(&link->ends[first->who >> 4 & 1].inbox, first);
    link->ends[0].peer = node_link_opened(dialler->node, &link->ends[0], voter->name, "127.0.0.1", "voter:1");
    link->ends[1].peer = node_link_opened(voter->node, &link->ends[1], NULL, "127.0.0.1", "dialler:1");
}

void link_close(struct link *link)
{
    if (!link->is_open)
        return;
    link->is_open = false;
    for (struct link_end *end = link->ends; end < link->ends + 2; end++) {
        node_link_closed(end->daemon->node, end->peer);
        pipe_close(&end->inbox);
    }
}

void links_dial(void)
{
    for (size_t from = 0; from < rig.daemon_count; from++) {
        for (size_t to = 0; to < rig.daemon_count; to++) {
            struct daemon *dialler = &rig.daemons[from], *voter = &rig.daemons[to];
            if (!voters_find(&dialler->dialled, voter->name))
                link_close(&rig.links[from][to]);
            else if (!rig.links[from][to].is_open && voter->node && voter->disk && !dialler->is_stopped)
                open_link(dialler, voter, NULL);
        }
    }
}

static bool deliver(struct link_end *end)
{
    bool moved = false;
    Rg__PeerMessage *message;
    enum frame_status status = FRAME_INCOMPLETE;
    while (!end->daemon->is_stopped && (status = pipe_receive(&end->inbox, &message)) == FRAME_READY) {
        node_link_received(end->daemon->node, end->peer, message);
        message_free(message);
        moved = true;
    }
    end->link->is_closing |= status != FRAME_INCOMPLETE;
    return moved;
}

bool links_deliver(void)
{
    bool moved = false;
    for (size_t i = 0; i < DAEMONS * DAEMONS; i++) {
        struct link *link = &rig.links[i / DAEMONS][i % DAEMONS];
        if (!link->is_open)
            continue;
        bool was_closing = link->is_closing;
        moved |= deliver(&link->ends[0]);
        moved |= deliver(&link->ends[1]) || link->is_closing;
        if (was_closing)
            link_close(link);
    }
    return moved;
}

void link_inject(const struct step *step)
{
    struct link *link = link_named(step->who);
    if (link->is_open && (step->who & LINK_ANEW) == LINK_ANEW) {
        link_close(link);
        open_link(link->ends[0].daemon, link->ends[1].daemon, step);
    } else if (link->is_open) {
        pipe_inject(&link->ends[step->who >> 4 & 1].inbox, step);
    }
}
