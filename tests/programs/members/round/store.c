/* The commands for the store. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <regroup/store.h>

#include "member.h"

enum { THREADS_MAX = REGROUP_STORE_GETS_MAX + 1, THREAD_STACK_BYTES = 256 << 10 };

/* put KEY VALUE [SIZE] */
regroup_result do_put(struct command *command)
{
    char value[REGROUP_VALUE_MAX + 1] = {0};
    snprintf(value, sizeof value, "%s", command->words[2]);
    size_t size = command->count > 3 ? (size_t)command->numbers[3] : strlen(value);
    return regroup_store_put(view, command->words[1], value, size);
}

/* get KEY [CAPACITY] */
regroup_result do_get(struct command *command)
{
    char value[REGROUP_VALUE_MAX];
    size_t capacity = command->count > 2 ? (size_t)command->numbers[2] : sizeof value;
    size_t size;
    regroup_result result = regroup_store_get(view, command->words[1], value, capacity, &size);
    if (result == REGROUP_OK)
        json_object_set_new(command->answer, "value", json_stringn(value, size));
    return result;
}

struct item {
    char key[REGROUP_KEY_MAX];
    char value[REGROUP_VALUE_MAX];
};

/* Each rank, index and step has a value of its own, of the largest size. */
static struct item item_of(int rank, int index)
{
    struct item item = {0};
    snprintf(item.key, sizeof item.key, "%d.%d", rank, index);
    snprintf(item.value, sizeof item.value, "%*s of step %d", REGROUP_VALUE_MAX - 32, item.key,
             (int)view->step);
    return item;
}

/* put_many COUNT */
regroup_result do_put_many(struct command *command)
{
    regroup_result result = REGROUP_OK;
    for (int index = 0; index < command->numbers[1] && result == REGROUP_OK; index++) {
        struct item item = item_of(view->rank, index);
        result = regroup_store_put(view, item.key, item.value, sizeof item.value);
    }
    return result;
}

struct reader {
    pthread_t thread;
    int rank, first, stride, count;
    int right_count;
    regroup_result result;
    char error[256];
};

static void *read_share(void *argument)
{
    struct reader *reader = argument;
    for (int index = reader->first; index < reader->count && !reader->result; index += reader->stride) {
        struct item item = item_of(reader->rank, index);
        char value[REGROUP_VALUE_MAX];
        size_t size;
        reader->result = regroup_store_get(view, item.key, value, sizeof value, &size);
        if (reader->result == REGROUP_OK && size == sizeof value && memcmp(value, item.value, size) == 0)
            reader->right_count++;
    }
    snprintf(reader->error, sizeof reader->error, "%s", regroup_last_error());
    return NULL;
}

/* get_many RANK COUNT THREADS: what that rank puts with put_many */
regroup_result do_get_many(struct command *command)
{
    static struct reader readers[THREADS_MAX];
    int thread_count = command->numbers[3];
    pthread_attr_t small_stack;
    pthread_attr_init(&small_stack);
    pthread_attr_setstacksize(&small_stack, THREAD_STACK_BYTES);
    for (int i = 0; i < thread_count; i++) {
        readers[i] = (struct reader){
            .rank = command->numbers[1], .first = i, .stride = thread_count, .count = command->numbers[2]};
        if (pthread_create(&readers[i].thread, &small_stack, read_share, &readers[i]) != 0)
            abort();
    }
    pthread_attr_destroy(&small_stack);

    regroup_result result = REGROUP_OK;
    int right_count = 0;
    for (int i = 0; i < thread_count; i++) {
        pthread_join(readers[i].thread, NULL);
        right_count += readers[i].right_count;
        if (readers[i].result > result)
            result = regroup_fail(readers[i].result, "%s", readers[i].error);
    }
    json_object_set_new(command->answer, "right", json_integer(right_count));
    return result;
}
