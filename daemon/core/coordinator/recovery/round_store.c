/* An entry lasts as long as some member claims it, by having put it or by waiting for it. */
#include "daemon/core/coordinator/recovery/round_store.h"

#include <assert.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/coordinator/model/effects.h"
#include "daemon/core/coordinator/recovery/recovery.h"
#include "daemon/core/reserve.h"

/* While memory is short, the store takes no more than this. */
enum { CLAIMS_WHILE_SHORT_MAX = 64 };

struct store_claim {
    struct store_member *member;
    struct store_entry *entry;
    bool is_wait; /* and not a put */
    LIST_ENTRY(store_claim) of_member, of_entry;
};

struct store_entry {
    uint64_t round;
    char key[KEY_BYTES_MAX + 1];
    Rg__Item *item;                  /* NULL until it is put */
    LIST_HEAD(, store_claim) claims; /* all waits until then, and all puts from then on */
};

struct store_member {
    uint32_t id;
    const struct group_node *node; /* NULL until its first get */
    uint64_t round;                /* of all its claims */
    LIST_HEAD(, store_claim) puts, waits;
    size_t put_count, wait_count;
};

struct round_store {
    void *entries, *members; /* for tsearch */
    size_t member_count, claim_count;
};

static int compare_entries(const void *left, const void *right)
{
    const struct store_entry *a = left;
    const struct store_entry *b = right;
    if (a->round != b->round)
        return a->round < b->round ? -1 : 1;
    return strcmp(a->key, b->key);
}

static int compare_members(const void *left, const void *right)
{
    const struct store_member *a = left;
    const struct store_member *b = right;
    return (a->id > b->id) - (a->id < b->id);
}

/* Entries and their claims. */

static struct store_entry name_entry(const Rg__Item *item)
{
    struct store_entry entry = {.round = item->round};
    memcpy(entry.key, item->key, strnlen(item->key, KEY_BYTES_MAX));
    return entry;
}

static struct store_entry *find_entry(const struct round_store *store, const Rg__Item *item)
{
    struct store_entry name = name_entry(item);
    struct store_entry **found = tfind(&name, &store->entries, compare_entries);
    return found ? *found : NULL;
}

static struct store_entry *add_entry(struct round_store *store, const Rg__Item *item)
{
    struct store_entry *entry = allocate(1, sizeof *entry);
    *entry = name_entry(item);
    while (!tsearch(entry, &store->entries, compare_entries))
        memory_find_more();
    return entry;
}

static void add_claim(struct round_store *store, struct store_member *member, struct store_entry *entry,
                      bool is_wait)
{
    struct store_claim *claim = allocate(1, sizeof *claim);
    *claim = (struct store_claim){.member = member, .entry = entry, .is_wait = is_wait};
    LIST_INSERT_HEAD(&entry->claims, claim, of_entry);
    if (is_wait) {
        LIST_INSERT_HEAD(&member->waits, claim, of_member);
        member->wait_count++;
    } else {
        LIST_INSERT_HEAD(&member->puts, claim, of_member);
        member->put_count++;
    }
    store->claim_count++;
}

/* The entry stays, even if this was its last claim. */
static void remove_claim(struct round_store *store, struct store_claim *claim)
{
    if (claim->is_wait)
        claim->member->wait_count--;
    else
        claim->member->put_count--;
    LIST_REMOVE(claim, of_member);
    LIST_REMOVE(claim, of_entry);
    free(claim);
    store->claim_count--;
}

/* It searches the member's claims, which are bounded, where the entry's grow with the group. */
static bool is_claimed(const struct store_claim *first_of_member, const struct store_entry *entry)
{
    for (const struct store_claim *claim = first_of_member; claim; claim = LIST_NEXT(claim, of_member))
        if (claim->entry == entry)
            return true;
    return false;
}

static void free_entry(void *pointer)
{
    struct store_entry *entry = pointer;
    struct store_claim *next;
    for (struct store_claim *claim = LIST_FIRST(&entry->claims); claim; claim = next) {
        next = LIST_NEXT(claim, of_entry);
        free(claim);
    }
    message_free(entry->item);
    free(entry);
}

static void drop_claims(struct round_store *store, struct store_claim *first_of_member)
{
    struct store_claim *next;
    for (struct store_claim *claim = first_of_member; claim; claim = next) {
        next = LIST_NEXT(claim, of_member);
        struct store_entry *entry = claim->entry;
        remove_claim(store, claim);
        if (LIST_EMPTY(&entry->claims)) {
            tdelete(entry, &store->entries, compare_entries);
            free_entry(entry);
        }
    }
}

/* Members. */

/* NULL if more members have spoken than the view has. */
static struct store_member *find_or_add_member(struct group_state *group, uint32_t id)
{
    if (!group->rendezvous.rounds)
        group->rendezvous.rounds = allocate(1, sizeof *group->rendezvous.rounds);
    struct round_store *store = group->rendezvous.rounds;
    struct store_member **found = tfind(&(struct store_member){.id = id}, &store->members, compare_members);
    if (found)
        return *found;
    if (store->member_count == group->size)
        return NULL;
    struct store_member *member = allocate(1, sizeof *member);
    member->id = id;
    while (!tsearch(member, &store->members, compare_members))
        memory_find_more();
    store->member_count++;
    return member;
}

/* Moves the item's member on to the item's round. NULL if the item is to be ignored. */
static struct store_member *enter_round(struct group_state *group, const Rg__Item *item)
{
    struct store_member *member = find_or_add_member(group, item->member);
    if (!member || item->round < member->round)
        return NULL;
    if (item->round > member->round) {
        drop_claims(group->rendezvous.rounds, LIST_FIRST(&member->puts));
        drop_claims(group->rendezvous.rounds, LIST_FIRST(&member->waits));
        member->round = item->round;
    }
    return member;
}

/* Fails the round if a member that has so many claims of a kind can have no more. The library keeps to the
 * same bounds, and says so to its caller. */
static bool check_room(struct coordinator *coordinator, struct group_state *group, size_t count, size_t bound)
{
    const char *obstacle = NULL;
    if (count >= bound)
        obstacle = "a member used more keys than a round's store holds";
    else if (group->rendezvous.rounds->claim_count >= CLAIMS_WHILE_SHORT_MAX && memory_is_short())
        obstacle = COORDINATOR_IS_SHORT_TEXT;
    if (obstacle)
        recovery_raise_trouble(coordinator, group, RG__TROUBLE__TROUBLE_OPERATION, obstacle);
    return !obstacle;
}

/* Puts and gets. */

static void answer(struct coordinator *coordinator, const struct group_state *group,
                   const struct store_member *member, const struct store_entry *entry)
{
    Rg__Item item = *entry->item;
    item.member = member->id;
    effect_send(coordinator, member->node->name, TO_AGENT(VALUE, value, GROUP_ITEM(group->id, &item)));
}

static void answer_all_waits(struct coordinator *coordinator, struct group_state *group,
                             struct store_entry *entry)
{
    struct store_claim *next;
    for (struct store_claim *wait = LIST_FIRST(&entry->claims); wait; wait = next) {
        next = LIST_NEXT(wait, of_entry);
        answer(coordinator, group, wait->member, entry);
        remove_claim(group->rendezvous.rounds, wait);
    }
    assert(LIST_EMPTY(&entry->claims));
}

void round_store_put(struct coordinator *coordinator, struct group_state *group, const Rg__Item *item)
{
    struct store_member *member = enter_round(group, item);
    if (!member)
        return;
    struct round_store *store = group->rendezvous.rounds;
    struct store_entry *entry = find_entry(store, item);
    bool is_repeat = entry && entry->item && is_claimed(LIST_FIRST(&member->puts), entry);
    if (is_repeat || !check_room(coordinator, group, member->put_count, ROUND_PUTS_MAX))
        return;
    if (!entry)
        entry = add_entry(store, item);
    if (!entry->item) {
        entry->item = message_clone(&item->base);
        answer_all_waits(coordinator, group, entry);
    }
    add_claim(store, member, entry, false);
}

void round_store_get(struct coordinator *coordinator, struct group_state *group,
                     const struct group_node *node, const Rg__Item *item)
{
    struct store_member *member = enter_round(group, item);
    if (!member)
        return;
    member->node = node;
    struct round_store *store = group->rendezvous.rounds;
    struct store_entry *entry = find_entry(store, item);
    if (entry && entry->item) {
        answer(coordinator, group, member, entry);
        return;
    }
    bool is_repeat = entry && is_claimed(LIST_FIRST(&member->waits), entry);
    if (is_repeat || !check_room(coordinator, group, member->wait_count, ROUND_GETS_MAX))
        return;
    add_claim(store, member, entry ? entry : add_entry(store, item), true);
}

void round_store_free(struct round_store *store)
{
    if (!store)
        return;
    tdestroy(store->entries, free_entry);
    tdestroy(store->members, free);
    free(store);
}
