#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/coordinator/internal.h"
#include "daemon/core/reserve.h"

/* Enough for NCCL at any size, which needs one key for each communicator. */
enum { KEYS_WHILE_SHORT_MAX = 64 };

struct slot {
    char key[KEY_BYTES_MAX + 1]; /* first, so that a key can stand for a slot in a search */
    Rg__Item *item;              /* NULL until it is put */
    const struct site **waiting;
    size_t waiting_count;
};

static int compare_keys(const void *a, const void *b)
{
    return strcmp(a, b);
}

/* NULL once the view has used up its keys, which fails the build. */
static struct slot *find_or_add(struct coordinator *coordinator, struct track *track, const char *key)
{
    struct slot **found = tfind(key, &track->store.root, compare_keys);
    if (found)
        return *found;
    if (track->store.count >= KEYS_PER_MEMBER_MAX * track->size * (1 + track->view->n_splits)) {
        recovery_trouble(coordinator, track, RG__TROUBLE__TROUBLE_BUILD,
                         "the backend used more keys than a view's store holds");
        return NULL;
    }
    if (track->store.count >= KEYS_WHILE_SHORT_MAX && memory_is_short()) {
        recovery_trouble(coordinator, track, RG__TROUBLE__TROUBLE_BUILD, COORDINATOR_IS_SHORT_TEXT);
        return NULL;
    }
    struct slot *slot = allocate(1, sizeof *slot);
    memcpy(slot->key, key, strnlen(key, KEY_BYTES_MAX));
    while (!tsearch(slot, &track->store.root, compare_keys))
        memory_find_more();
    track->store.count++;
    return slot;
}

static void send_value(struct coordinator *coordinator, const struct track *track, const struct site *site,
                       const struct slot *slot)
{
    coordinator->effects.send(coordinator->effects.context, site->node,
                              TO_AGENT(VALUE, value, GROUP_ITEM(track->id, slot->item)));
}

void store_put(struct coordinator *coordinator, struct track *track, const Rg__Item *item)
{
    struct slot *slot = find_or_add(coordinator, track, item->key);
    if (!slot || slot->item)
        return;
    slot->item = message_clone(&item->base);
    for (size_t i = 0; i < slot->waiting_count; i++)
        send_value(coordinator, track, slot->waiting[i], slot);
}

void store_get(struct coordinator *coordinator, struct track *track, const struct site *site,
               const Rg__Item *item)
{
    struct slot *slot = find_or_add(coordinator, track, item->key);
    if (!slot)
        return;
    if (slot->item) {
        send_value(coordinator, track, site, slot);
        return;
    }
    for (size_t i = 0; i < slot->waiting_count; i++)
        if (slot->waiting[i] == site)
            return;
    slot->waiting = reallocate(slot->waiting, slot->waiting_count + 1, sizeof(const struct site *));
    slot->waiting[slot->waiting_count++] = site;
}

static void free_slot(void *pointer)
{
    struct slot *slot = pointer;
    message_free(slot->item);
    free(slot->waiting);
    free(slot);
}

void store_free(struct store *store)
{
    tdestroy(store->root, free_slot);
    *store = (struct store){0};
}
