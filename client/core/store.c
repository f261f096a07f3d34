/* The keys and values that members exchange inside an open round. The daemons keep them in memory only, so
 * the member keeps its own for a repeat. It drops them when the daemons do, at its first put or get of a
 * later round. */
#include <stdlib.h>
#include <string.h>

#include "client/core/internal.h"
#include "proto/message.h"

_Static_assert(ROUND_PUTS_MAX == 4096 && ROUND_GETS_MAX == 1024, "the errors below name these bounds");

static const struct call_outcome success = {.result = REGROUP_OK, .reason = ""};
static const struct call_outcome out_of_memory = {.result = REGROUP_FAILED, .reason = "out of memory"};

static void mark_sent(struct member_store *store, struct store_get *get)
{
    if (!get->is_sent)
        store->unsent_get_count--;
    get->is_sent = true;
}

/* The gets stay on the list until their owners end them, but none is sent any more. */
static void drop_round(struct member_store *store)
{
    for (size_t i = 0; i < store->put_count; i++)
        message_free(store->puts[i]);
    free(store->puts);
    store->puts = NULL;
    store->put_count = 0;
    store->sent_put_count = 0;
    store->round = (struct round_id){0};
    struct store_get *get;
    LIST_FOREACH (get, &store->gets, entry)
        mark_sent(store, get);
}

static void enter_open_round(struct member *member)
{
    assert(member_round_is_current(member));
    if (member_is_in_round(member, member->store.round))
        return;
    drop_round(&member->store);
    member->store.round = member_round_id(member);
}

void member_store_forget_view(struct member *member)
{
    drop_round(&member->store);
}

/* Puts. */

static const Rg__Item *find_put(const struct member_store *store, const char *key)
{
    for (size_t i = 0; i < store->put_count; i++)
        if (strcmp(store->puts[i]->key, key) == 0)
            return store->puts[i];
    return NULL;
}

static bool has_value(const Rg__Item *item, const void *value, size_t size)
{
    return item->value.len == size && (size == 0 || memcmp(item->value.data, value, size) == 0);
}

struct call_outcome member_store_put(struct member *member, const char *key, const void *value, size_t size)
{
    struct member_store *store = &member->store;
    enter_open_round(member);
    const Rg__Item *earlier = find_put(store, key);
    if (earlier && has_value(earlier, value, size))
        return success;
    if (earlier)
        return outcome_invalid("this member has put another value under that key in this round");
    if (store->put_count == ROUND_PUTS_MAX)
        return outcome_invalid("a member can put at most 4096 keys in one round");

    Rg__Item **puts = reallocarray(store->puts, store->put_count + 1, sizeof(Rg__Item *));
    if (!puts)
        return out_of_memory;
    store->puts = puts;
    Rg__Item *item = MESSAGE(Item, item, .epoch = store->round.epoch, .round = store->round.number,
                             .key = (char *)key, .value = {.len = size, .data = (uint8_t *)value});
    Rg__Item *copy = message_try_clone(&item->base);
    if (!copy)
        return out_of_memory;
    puts[store->put_count++] = copy;
    return success;
}

/* Gets. */

struct call_outcome member_store_start_get(struct member *member, struct store_get *get, const char *key)
{
    struct member_store *store = &member->store;
    enter_open_round(member);
    if (store->get_count == ROUND_GETS_MAX)
        return outcome_invalid("a member can wait for at most 1024 keys at once");
    *get = (struct store_get){.round = store->round};
    snprintf(get->key, sizeof get->key, "%s", key);
    LIST_INSERT_HEAD(&store->gets, get, entry);
    store->get_count++;
    store->unsent_get_count++;
    return success;
}

void member_store_end_get(struct member *member, struct store_get *get)
{
    mark_sent(&member->store, get);
    LIST_REMOVE(get, entry);
    member->store.get_count--;
    member->store.changes++;
    message_free(get->answer);
    get->answer = NULL;
}

static bool waits_in_round(const struct store_get *get, uint32_t epoch, uint64_t number)
{
    return !get->answer && get->round.epoch == epoch && get->round.number == number;
}

void member_store_on_value(struct member *member, const Rg__Item *item)
{
    struct store_get *get;
    LIST_FOREACH (get, &member->store.gets, entry) {
        if (!waits_in_round(get, item->epoch, item->round) || strcmp(get->key, item->key) != 0)
            continue;
        mark_sent(&member->store, get);
        member->store.changes++;
        get->answer = message_try_clone(&item->base);
        if (!get->answer)
            member_give_up(member, REGROUP_FAILED, "out of memory");
    }
}

/* Sending. */

bool member_store_has_backlog(const struct member *member)
{
    const struct member_store *store = &member->store;
    return store->sent_put_count < store->put_count || store->unsent_get_count > 0;
}

void member_store_send_next(struct member *member)
{
    struct member_store *store = &member->store;
    if (store->sent_put_count < store->put_count) {
        member_send(member, TO_DAEMON(PUT, put, store->puts[store->sent_put_count++]));
        return;
    }
    struct store_get *get;
    LIST_FOREACH (get, &store->gets, entry) {
        if (get->is_sent)
            continue;
        mark_sent(store, get);
        Rg__Item *item =
            MESSAGE(Item, item, .epoch = get->round.epoch, .round = get->round.number, .key = get->key);
        member_send(member, TO_DAEMON(GET, get, item));
        return;
    }
}

void member_store_repeat(struct member *member)
{
    struct member_store *store = &member->store;
    store->sent_put_count = 0;
    struct store_get *get;
    LIST_FOREACH (get, &store->gets, entry) {
        if (get->is_sent && waits_in_round(get, store->round.epoch, store->round.number)) {
            get->is_sent = false;
            store->unsent_get_count++;
        }
    }
}
