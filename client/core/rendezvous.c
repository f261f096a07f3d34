/* The keys and values through which the members of a build find each other, as by NCCL's unique id. The
 * daemons keep them in memory only, so the member keeps its own for a repeat. Those of an open round use the
 * same messages, which are passed on to store.c. */
#include <stdlib.h>
#include <string.h>

#include "client/core/internal.h"
#include "proto/message.h"

bool member_put(struct member *member, const char *key, const void *value, size_t size)
{
    struct member_rendezvous *rendezvous = &member->rendezvous;
    Rg__Item *item = MESSAGE(Item, item, .epoch = member->view.current->epoch, .key = (char *)key,
                             .value = {.len = size, .data = (uint8_t *)value});
    Rg__Item **puts = reallocarray(rendezvous->puts, rendezvous->put_count + 1, sizeof(Rg__Item *));
    if (!puts)
        return false;
    rendezvous->puts = puts;
    Rg__Item *copy = message_try_clone(&item->base);
    if (!copy)
        return false;
    puts[rendezvous->put_count++] = copy;
    member_send(member, TO_DAEMON(PUT, put, item));
    return true;
}

static void send_get(struct member *member)
{
    Rg__Item *item =
        MESSAGE(Item, item, .epoch = member->view.current->epoch, .key = member->rendezvous.wanted_key);
    member_send(member, TO_DAEMON(GET, get, item));
}

void member_get(struct member *member, const char *key)
{
    struct member_rendezvous *rendezvous = &member->rendezvous;
    message_free(rendezvous->fetched);
    rendezvous->fetched = NULL;
    snprintf(rendezvous->wanted_key, sizeof rendezvous->wanted_key, "%s", key);
    send_get(member);
}

void member_on_value(struct member *member, Rg__Item **received)
{
    struct member_rendezvous *rendezvous = &member->rendezvous;
    Rg__Item *item = *received;
    if (!member_is_in_epoch(member, item->epoch))
        return;
    if (item->round != 0) {
        member_store_on_value(member, item);
        return;
    }
    /* A repeated get can be answered twice, the second time during the next get. */
    if (rendezvous->fetched || strcmp(item->key, rendezvous->wanted_key) != 0)
        return;
    rendezvous->fetched = item;
    *received = NULL;
}

void member_rendezvous_repeat(struct member *member)
{
    const struct member_rendezvous *rendezvous = &member->rendezvous;
    for (size_t i = 0; i < rendezvous->put_count; i++)
        member_send(member, TO_DAEMON(PUT, put, rendezvous->puts[i]));
    if (*rendezvous->wanted_key && !rendezvous->fetched)
        send_get(member);
    member_store_repeat(member);
}

void member_rendezvous_forget_view(struct member *member)
{
    struct member_rendezvous *rendezvous = &member->rendezvous;
    for (size_t i = 0; i < rendezvous->put_count; i++)
        message_free(rendezvous->puts[i]);
    free(rendezvous->puts);
    message_free(rendezvous->fetched);
    *rendezvous = (struct member_rendezvous){0};
    member_store_forget_view(member);
}
