/* Stands between a node and its consensus, so that the promises see the log and not what the node makes of
 * it. A snapshot carries the count of its entries at its end. */
#include <stdlib.h>
#include <string.h>

#include "tests/sim/ledger.h"

struct witness {
    struct consensus base;
    struct consensus *real;
    struct sim_daemon *daemon;
    const struct consensus_listener *node; /* during advance */
    uint64_t entries;
};

static void committed(void *context, const uint8_t *entry, size_t size)
{
    struct witness *witness = context;
    ledger_see_entry(witness->entries++, entry, size);
    witness->node->committed(witness->node->context, entry, size);
}

static void leading(void *context, uint64_t term)
{
    struct witness *witness = context;
    witness->daemon->leads = term > 0;
    if (term > 0)
        ledger_see_leader(witness->daemon, term);
    witness->node->leading(witness->node->context, term);
}

static uint8_t *snapshot(void *context, size_t *size)
{
    struct witness *witness = context;
    uint8_t *bytes = witness->node->snapshot(witness->node->context, size);
    bytes = reallocate(bytes, *size + sizeof witness->entries, 1);
    memcpy(bytes + *size, &witness->entries, sizeof witness->entries);
    *size += sizeof witness->entries;
    return bytes;
}

static void restore(void *context, const uint8_t *bytes, size_t size)
{
    struct witness *witness = context;
    size -= sizeof witness->entries;
    memcpy(&witness->entries, bytes + size, sizeof witness->entries);
    totals.restores++;
    witness->node->restore(witness->node->context, bytes, size);
}

static void send(void *context, const char *node, const uint8_t *message, size_t size)
{
    const struct consensus_listener *listener = ((struct witness *)context)->node;
    listener->send(listener->context, node, message, size);
}

static void replaced(void *context, const char *failure)
{
    const struct consensus_listener *listener = ((struct witness *)context)->node;
    listener->replaced(listener->context, failure);
}

static void notice(void *context, bool is_trouble, const char *text)
{
    const struct consensus_listener *listener = ((struct witness *)context)->node;
    listener->notice(listener->context, is_trouble, text);
}

static size_t find_candidates(void *context, const struct voters *present, const struct voters *shunned,
                              struct voter *best)
{
    const struct consensus_listener *listener = ((struct witness *)context)->node;
    return listener->find_candidates(listener->context, present, shunned, best);
}

static bool has_heard_of_cluster(void *context)
{
    const struct consensus_listener *listener = ((struct witness *)context)->node;
    return listener->has_heard_of_cluster(listener->context);
}

static struct consensus *real_of(struct consensus *self)
{
    return ((struct witness *)self)->real;
}

static uint64_t advance(struct consensus *self, uint64_t now_us, const struct consensus_listener *listener)
{
    ((struct witness *)self)->node = listener;
    struct consensus_listener own = {.context = self,
                                     .committed = committed,
                                     .leading = leading,
                                     .snapshot = snapshot,
                                     .restore = restore,
                                     .send = send,
                                     .replaced = replaced,
                                     .notice = notice,
                                     .find_candidates = find_candidates,
                                     .has_heard_of_cluster = has_heard_of_cluster};
    return real_of(self)->advance(real_of(self), now_us, &own);
}

static void propose(struct consensus *self, const uint8_t *entry, size_t size)
{
    real_of(self)->propose(real_of(self), entry, size);
}

static void receive(struct consensus *self, const char *node, const uint8_t *message, size_t size)
{
    real_of(self)->receive(real_of(self), node, message, size);
}

static void reset(struct consensus *self, const char *node)
{
    real_of(self)->reset(real_of(self), node);
}

static void replace(struct consensus *self, const char *old_name, const struct voter *replacement)
{
    real_of(self)->replace(real_of(self), old_name, replacement);
}

static void hand_over(struct consensus *self, const char *voter)
{
    real_of(self)->hand_over(real_of(self), voter);
}

static const struct voters *voters(struct consensus *self)
{
    return real_of(self)->voters(real_of(self));
}

static uint64_t cluster(struct consensus *self)
{
    return real_of(self)->cluster(real_of(self));
}

static void destroy(struct consensus *self)
{
    real_of(self)->destroy(real_of(self));
    free(self);
}

struct consensus *witness_wrap(struct consensus *real, struct sim_daemon *daemon)
{
    struct witness *witness = allocate(1, sizeof *witness);
    witness->base = (struct consensus){.propose = propose,
                                       .receive = receive,
                                       .reset = reset,
                                       .replace = replace,
                                       .hand_over = hand_over,
                                       .advance = advance,
                                       .voters = voters,
                                       .cluster = cluster,
                                       .destroy = destroy};
    witness->real = real;
    witness->daemon = daemon;
    return &witness->base;
}
