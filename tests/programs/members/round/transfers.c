/* The commands for transfers. Each transfer has bytes of its own, by its sender, its size and its place in
 * the command. Buffers are freed as early as the library allows, so that a sanitizer sees any later use. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include <regroup/transfer.h>

#include "member.h"

enum { BUFFERS_MAX = REGROUP_TRANSFERS_MAX + 1, PATTERN_PERIOD = 251 };

static struct buffer {
    unsigned char *bytes; /* NULL if it is empty */
    size_t size;
    size_t seed;
    bool is_received;
} buffers[BUFFERS_MAX];
static size_t buffer_count;

static unsigned char byte_at(const struct buffer *buffer, size_t offset)
{
    return (unsigned char)((buffer->seed + offset) % PATTERN_PERIOD + 1);
}

/* All but the first period is copied, which is fast also under a sanitizer. */
static void fill(const struct buffer *buffer)
{
    for (size_t i = 0; i < MIN(buffer->size, PATTERN_PERIOD); i++)
        buffer->bytes[i] = byte_at(buffer, i);
    for (size_t filled = PATTERN_PERIOD; filled < buffer->size; filled *= 2)
        memcpy(buffer->bytes + filled, buffer->bytes, MIN(filled, buffer->size - filled));
}

static bool is_whole(const struct buffer *buffer)
{
    for (size_t i = 0; i < MIN(buffer->size, PATTERN_PERIOD); i++)
        if (buffer->bytes[i] != byte_at(buffer, i))
            return false;
    return buffer->size <= PATTERN_PERIOD ||
           memcmp(buffer->bytes, buffer->bytes + PATTERN_PERIOD, buffer->size - PATTERN_PERIOD) == 0;
}

/* The words are PEER BYTES [COUNT]. */
static regroup_result start_all(const struct command *command, bool is_received)
{
    int peer = command->numbers[1];
    size_t size = strtoull(command->words[2], NULL, 10);
    size_t sender = (size_t)(is_received ? peer : view->rank);
    regroup_result result = REGROUP_OK;
    for (int i = 0; i < MAX(command->numbers[3], 1) && result == REGROUP_OK; i++) {
        if (buffer_count == BUFFERS_MAX)
            abort();
        struct buffer *buffer = &buffers[buffer_count++];
        *buffer = (struct buffer){.bytes = size > 0 ? calloc(1, size) : NULL,
                                  .size = size,
                                  .seed = sender * 17 + size + (size_t)i,
                                  .is_received = is_received};
        if (is_received) {
            result = regroup_transfer_receive(view, buffer->bytes, size, peer);
        } else {
            fill(buffer);
            result = regroup_transfer_send(view, buffer->bytes, size, peer);
        }
    }
    return result;
}

regroup_result do_send(struct command *command)
{
    return start_all(command, false);
}

regroup_result do_receive(struct command *command)
{
    return start_all(command, true);
}

/* wait [keep], which leaves the buffers to the commit */
regroup_result do_wait(struct command *command)
{
    regroup_result result = regroup_transfer_wait(view);
    if (command->count == 1)
        transfers_settle(command->answer, result == REGROUP_OK);
    return result;
}

void transfers_settle(json_t *answer, bool have_finished)
{
    int whole_count = 0;
    for (size_t i = 0; i < buffer_count; i++) {
        if (have_finished && buffers[i].is_received && is_whole(&buffers[i]))
            whole_count++;
        free(buffers[i].bytes);
    }
    buffer_count = 0;
    json_object_set_new(answer, "whole", json_integer(whole_count));
}
