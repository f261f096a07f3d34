/* A node has up to two lists of voters: the one in its own log, if it keeps one, and the latest that it was
 * told. It dials the later of the two. */
#include "daemon/core/node/dialling.h"

#include <string.h>

#include "daemon/core/node/peers.h"
#include "proto/text.h"

enum { NAME_CLASH_TIMEOUTS = 3 }; /* how many silence timeouts of refusals make a node give up */

void dialling_send_voters(const struct node *node, const struct peer *peer)
{
    Rg__Voter voters[VOTERS_MAX];
    Rg__Voter *pointers[VOTERS_MAX];
    for (size_t i = 0; i < node->voters.count; i++) {
        const struct voter *voter = &node->voters.list[i];
        voters[i] = *MESSAGE(Voter, voter, .name = (char *)voter->name, .address = (char *)voter->address);
        pointers[i] = &voters[i];
    }
    Rg__Voters *message = MESSAGE(Voters, voters, .version = node->voters.version,
                                  .n_voters = node->voters.count, .voters = pointers);
    peer_send(node, peer, TO_PEER(VOTERS, voters, message));
}

static bool is_later_list(const struct node *node, const struct peer *peer, const Rg__Voters *message)
{
    if (message->version > node->learned_voters.version)
        return true;
    /* The coordinator lists a voter that it is adding before the version rises. */
    bool is_from_coordinator = peer == node->attachment.peer;
    return is_from_coordinator && message->version > 0 && message->version == node->learned_voters.version;
}

void dialling_receive_voters(struct node *node, const struct peer *peer, const Rg__Voters *message)
{
    /* It has come back, and those that it dials may all be gone. */
    if (node->settings.replaces_voters && peer->is_dialled && message->version < node->voters.version)
        dialling_send_voters(node, peer);
    if (!is_later_list(node, peer, message) || message->n_voters > VOTERS_MAX)
        return;
    node->learned_voters = (struct voters){.version = message->version, .count = message->n_voters};
    for (size_t i = 0; i < message->n_voters; i++) {
        struct voter *voter = &node->learned_voters.list[i];
        text_copy_printable(voter->name, sizeof voter->name, message->voters[i]->name);
        text_copy_printable(voter->address, sizeof voter->address, message->voters[i]->address);
    }
}

static const struct voters *best_list(const struct node *node)
{
    static const struct voters nobody;
    if (node->name_clash.has_given_up)
        return &nobody;
    if (node->consensus) {
        const struct voters *own = node->consensus->voters(node->consensus);
        if (own->version >= node->learned_voters.version)
            return own;
    }
    return &node->learned_voters;
}

/* A daemon that starts knows only the initial voters, which may all have been replaced. So the voters go on
 * dialling those, to tell one that comes back of the cluster before it can found another. Each voter has room
 * for a few, and begins at its own place in the list, so that together they dial all. */
static void add_former_voters(const struct node *node, struct voters *dialled)
{
    const struct voters *initial = &node->settings.voters;
    const struct voter *self = voters_find(&node->voters, node_name(node));
    if (!self)
        return;
    const struct voter *former[VOTERS_MAX];
    size_t count = 0;
    for (size_t i = 0; i < initial->count; i++)
        if (!voters_find(&node->voters, initial->list[i].name))
            former[count++] = &initial->list[i];
    size_t place = (size_t)(self - node->voters.list);
    for (size_t i = 0; i < count && dialled->count < VOTERS_MAX; i++)
        dialled->list[dialled->count++] = *former[(place + i) % count];
}

void dialling_follow_voters(struct node *node)
{
    const struct voters *best = best_list(node);
    if (voters_equal(best, &node->voters))
        return;
    node->voters = *best;

    struct voters others = {.version = best->version};
    for (size_t i = 0; i < best->count; i++)
        if (strcmp(best->list[i].name, node_name(node)) != 0)
            others.list[others.count++] = best->list[i];
    if (node->settings.replaces_voters)
        add_former_voters(node, &others);
    node->effects.dial(node->effects.context, &others);

    const struct peer *peer;
    LIST_FOREACH (peer, &node->peers, link)
        if (peer->known_node)
            dialling_send_voters(node, peer);
}

/* A node that has rebooted is refused only until its old link times out. A real duplicate must stop dialling.
 * Otherwise it would take the name at the rightful daemon's next restart, and report all of that daemon's
 * members as dead. */
void dialling_note_name_clash(struct node *node)
{
    struct node_name_clash *clash = &node->name_clash;
    uint64_t now_us = node_now(node).us;
    uint64_t timeout_us = node_silence_timeout_us(node);
    bool starts_a_run = clash->first_us == 0 || now_us - clash->latest_us > timeout_us;
    if (starts_a_run)
        clash->first_us = now_us;
    clash->latest_us = now_us;

    if (clash->has_given_up || now_us - clash->first_us < NAME_CLASH_TIMEOUTS * timeout_us)
        return;
    clash->has_given_up = true;
    node_warn(node, "no longer dialling the voters: start this daemon again under a name of its own");
}
