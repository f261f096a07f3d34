#include "daemon/core/coordinator/recovery/rendezvous.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/coordinator/model/effects.h"
#include "daemon/core/coordinator/recovery/recovery.h"
#include "daemon/core/coordinator/recovery/round_store.h"
#include "daemon/core/reserve.h"

/* While memory is short. It is enough for NCCL at any size, which needs one key for each communicator. */
enum { KEYS_WHILE_SHORT_MAX = 64 };

struct rendezvous_entry {
    char key[KEY_BYTES_MAX + 1];       /* first, so that a key can stand for an entry in a search */
    Rg__Item *item;                    /* NULL until it is put */
    const struct group_node **waiting; /* the nodes that asked before that */
    size_t waiting_count;
};

static int compare_keys(const void *a, const void *b)
{
    return strcmp(a, b);
}

/* Why the view can have no more keys; or NULL. */
static const char *obstacle_to_another_key(const struct group_state *group)
{
    size_t count = group->rendezvous.key_count;
    size_t communicators_per_member = 1 + group->view->n_splits;
    if (count >= KEYS_PER_MEMBER_MAX * group->size * communicators_per_member)
        return "the backend used more keys than a view's store holds";
    if (count >= KEYS_WHILE_SHORT_MAX && memory_is_short())
        return COORDINATOR_IS_SHORT_TEXT;
    return NULL;
}

/* NULL if there is no room, which fails the build. */
static struct rendezvous_entry *find_or_add(struct coordinator *coordinator, struct group_state *group,
                                            const char *key)
{
    struct rendezvous_entry **found = tfind(key, &group->rendezvous.root, compare_keys);
    if (found)
        return *found;
    const char *obstacle = obstacle_to_another_key(group);
    if (obstacle) {
        recovery_raise_trouble(coordinator, group, RG__TROUBLE__TROUBLE_BUILD, obstacle);
        return NULL;
    }
    struct rendezvous_entry *entry = allocate(1, sizeof *entry);
    memcpy(entry->key, key, strnlen(key, KEY_BYTES_MAX));
    while (!tsearch(entry, &group->rendezvous.root, compare_keys))
        memory_find_more();
    group->rendezvous.key_count++;
    return entry;
}

static void send_value(struct coordinator *coordinator, const struct group_state *group,
                       const struct group_node *node, const struct rendezvous_entry *entry)
{
    effect_send(coordinator, node->name, TO_AGENT(VALUE, value, GROUP_ITEM(group->id, entry->item)));
}

void rendezvous_put(struct coordinator *coordinator, struct group_state *group, const Rg__Item *item)
{
    if (item->round != 0) {
        round_store_put(coordinator, group, item);
        return;
    }
    struct rendezvous_entry *entry = find_or_add(coordinator, group, item->key);
    if (!entry || entry->item)
        return;
    entry->item = message_clone(&item->base);
    for (size_t i = 0; i < entry->waiting_count; i++)
        send_value(coordinator, group, entry->waiting[i], entry);
}

void rendezvous_get(struct coordinator *coordinator, struct group_state *group, const struct group_node *node,
                    const Rg__Item *item)
{
    if (item->round != 0) {
        round_store_get(coordinator, group, node, item);
        return;
    }
    struct rendezvous_entry *entry = find_or_add(coordinator, group, item->key);
    if (!entry)
        return;
    if (entry->item) {
        send_value(coordinator, group, node, entry);
        return;
    }
    for (size_t i = 0; i < entry->waiting_count; i++)
        if (entry->waiting[i] == node)
            return;
    entry->waiting = reallocate(entry->waiting, entry->waiting_count + 1, sizeof(const struct group_node *));
    entry->waiting[entry->waiting_count++] = node;
}

static void free_entry(void *pointer)
{
    struct rendezvous_entry *entry = pointer;
    message_free(entry->item);
    free(entry->waiting);
    free(entry);
}

void rendezvous_free(struct group_rendezvous *rendezvous)
{
    tdestroy(rendezvous->root, free_entry);
    round_store_free(rendezvous->rounds);
    *rendezvous = (struct group_rendezvous){0};
}
