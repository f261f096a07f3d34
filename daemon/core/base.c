#include "daemon/core/base.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/reserve.h"

void memory_find_more(void)
{
    bool has_reserve = reserve_spend();
    assert(has_reserve && "out of memory");
}

void *allocate(size_t count, size_t size)
{
    void *memory;
    while (!(memory = calloc(count ? count : 1, size ? size : 1)))
        memory_find_more();
    return memory;
}

void *reallocate(void *old, size_t count, size_t size)
{
    void *memory;
    while (!(memory = reallocarray(old, count ? count : 1, size ? size : 1)))
        memory_find_more();
    return memory;
}

void *try_reallocate(void *old, size_t size)
{
    void *memory;
    while (!(memory = realloc(old, size ? size : 1)) && reserve_lend())
        continue;
    return memory;
}

char *text_clone(const char *text)
{
    size_t size = strlen(text) + 1;
    return memcpy(allocate(size, 1), text, size);
}

static void *take(void *unused, size_t size)
{
    void *memory;
    while (!(memory = malloc(size ? size : 1)))
        memory_find_more();
    return memory;
}

static void give_back(void *unused, void *memory)
{
    free(memory);
}

ProtobufCAllocator unfailing_allocator = {take, give_back, NULL};

uint8_t *message_pack(const ProtobufCMessage *message, size_t *size)
{
    uint8_t *bytes = take(NULL, protobuf_c_message_get_packed_size(message));
    *size = protobuf_c_message_pack(message, bytes);
    return bytes;
}

void *message_clone(const ProtobufCMessage *message)
{
    size_t size;
    uint8_t *bytes = message_pack(message, &size);
    void *clone = protobuf_c_message_unpack(message->descriptor, &unfailing_allocator, size, bytes);
    assert(clone);
    free(bytes);
    return clone;
}
