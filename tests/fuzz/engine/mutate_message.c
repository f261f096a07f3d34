/* Changes fields of any message through its descriptor, also inside the bytes that hold another message. */
#include <string.h>

#include "log.pb-c.h"
#include "peer.pb-c.h"
#include "store.pb-c.h"
#include "tests/fuzz/engine/mutate.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

enum { ARENA_BYTES = 32 << 20, TEXT_ROOM = 2100, MANY = 20, DEPTH_MAX = 8 };

/* All that one mutation allocates, which is dropped as a whole. */
static _Alignas(max_align_t) uint8_t arena[ARENA_BYTES];
static size_t arena_used;

static void *take(void *context, size_t size)
{
    void *memory = arena + arena_used;
    arena_used += (size + sizeof(max_align_t)) / sizeof(max_align_t) * sizeof(max_align_t);
    REQUIRE(arena_used <= ARENA_BYTES);
    return memset(memory, 0, size);
}

static void keep(void *context, void *memory)
{
}

static ProtobufCAllocator allocator = {take, keep, NULL};

static ProtobufCMessage *blank(const ProtobufCMessageDescriptor *type)
{
    return protobuf_c_message_unpack(type, &allocator, 0, arena);
}

static ProtobufCBinaryData pack(const ProtobufCMessage *message)
{
    uint8_t *bytes = take(NULL, protobuf_c_message_get_packed_size(message));
    return (ProtobufCBinaryData){protobuf_c_message_pack(message, bytes), bytes};
}

/* Of the message inside a field of bytes, or NULL. */
static const ProtobufCMessageDescriptor *inner_type(const ProtobufCFieldDescriptor *field)
{
    if (strcmp(field->name, "consensus") == 0)
        return &store__envelope__descriptor;
    if (strcmp(field->name, "command") == 0)
        return &rg__entry__descriptor;
    return strcmp(field->name, "state") == 0 ? &rg__snapshot__descriptor : NULL;
}

static size_t width_of(const ProtobufCFieldDescriptor *field)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
        return sizeof(uint64_t);
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_MESSAGE:
        return sizeof(void *);
    case PROTOBUF_C_TYPE_BYTES:
        return sizeof(ProtobufCBinaryData);
    default:
        return sizeof(uint32_t);
    }
}

static void change_number(void *value, size_t width, unsigned *random)
{
    static const int bits[] = {0, 14, 16, 24, 31, 32, 47, 48, 63};
    uint64_t number = 0;
    memcpy(&number, value, width);
    size_t way = pick(random, 6);
    if (way < 2)
        number += pick(random, 2) ? 1 + pick(random, 2) : -1 - pick(random, 2);
    else if (way < 4)
        number = pick(random, way == 2 ? 4 : 16);
    else if (way == 4)
        number = (UINT64_C(1) << bits[pick(random, COUNT(bits))]) + pick(random, 4) - 2;
    else
        LLVMFuzzerMutate((uint8_t *)&number, width, width);
    memcpy(value, &number, width);
}

static ProtobufCBinaryData change_text(const void *old, size_t size, unsigned *random)
{
    static const char *const words[] = {
        "", "a", "b", "c", "d", "job", "tcp", "dp", "0000:3b:00.0", "d:1", "key", "%n%s", "\033\n"};
    static const size_t lengths[] = {16, 32, 80, 128, 256, 260, 512, 1024, 2048};
    ProtobufCBinaryData text = {size < TEXT_ROOM ? size : TEXT_ROOM, take(NULL, TEXT_ROOM + 1)};
    size_t way = pick(random, 4);
    if (way == 0) {
        text.len = lengths[pick(random, COUNT(lengths))] + pick(random, 3) - 1;
        memset(text.data, 'x', text.len);
    } else if (way == 1 && size > 0) {
        text.len = LLVMFuzzerMutate(memcpy(text.data, old, text.len), text.len, TEXT_ROOM);
        text.data[text.len] = '\0';
    } else {
        const char *word = words[pick(random, COUNT(words))];
        memcpy(text.data, word, text.len = strlen(word));
    }
    return text;
}

/* NOLINTBEGIN(misc-no-recursion): messages nest, to at most DEPTH_MAX */

static void change_message(ProtobufCMessage *message, int depth, unsigned *random);

static void change_bytes(const ProtobufCFieldDescriptor *field, ProtobufCBinaryData *bytes, int depth,
                         unsigned *random)
{
    const ProtobufCMessageDescriptor *type = pick(random, 32) ? inner_type(field) : NULL;
    ProtobufCMessage *inner =
        type ? protobuf_c_message_unpack(type, &allocator, bytes->len, bytes->data) : NULL;
    if (inner)
        change_message(inner, depth + 1, random);
    *bytes = inner ? pack(inner) : change_text(bytes->data, bytes->len, random);
}

static void change_value(const ProtobufCFieldDescriptor *field, void *value, int depth, unsigned *random)
{
    if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
        ProtobufCMessage **inner = value;
        if (!*inner || !pick(random, 32))
            *inner = blank(field->descriptor);
        change_message(*inner, depth + 1, random);
    } else if (field->type == PROTOBUF_C_TYPE_STRING) {
        char **text = value;
        *text = (char *)change_text(*text, *text ? strlen(*text) : 0, random).data;
    } else if (field->type == PROTOBUF_C_TYPE_BYTES) {
        change_bytes(field, value, depth, random);
    } else if (field->type == PROTOBUF_C_TYPE_BOOL) {
        *(protobuf_c_boolean *)value = !*(protobuf_c_boolean *)value;
    } else {
        change_number(value, width_of(field), random);
    }
}

/* Through its bytes, so that the copy of a message can change by itself. */
static void copy_element(const ProtobufCFieldDescriptor *field, void *to, const void *from)
{
    memcpy(to, from, width_of(field));
    if (field->type != PROTOBUF_C_TYPE_MESSAGE)
        return;
    ProtobufCBinaryData bytes = pack(*(ProtobufCMessage *const *)from);
    *(ProtobufCMessage **)to =
        protobuf_c_message_unpack(field->descriptor, &allocator, bytes.len, bytes.data);
}

static void change_list(const ProtobufCFieldDescriptor *field, size_t *count, uint8_t **list, int depth,
                        unsigned *random)
{
    size_t width = width_of(field), way = pick(random, 16);
    uint8_t *roomy = take(NULL, (*count + MANY) * width);
    if (*count == 0) {
        *count = 1;
        change_value(field, *list = roomy, depth, random);
        return;
    }
    *list = memcpy(roomy, *list, *count * width);
    uint8_t *chosen = roomy + pick(random, *count) * width;
    if (way == 0) {
        *count = 0;
    } else if (way < 3) {
        memmove(chosen, roomy + --*count * width, width);
    } else if (way < 7) {
        for (size_t copies = way == 3 ? 1 + pick(random, MANY) : 1; copies > 0; copies--) {
            uint8_t *copy = roomy + (*count)++ * width;
            copy_element(field, copy, chosen);
            if (pick(random, 2))
                change_value(field, copy, depth + 2, random);
        }
    } else {
        change_value(field, chosen, depth, random);
    }
}

static bool is_oneof(const ProtobufCFieldDescriptor *field)
{
    return field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF;
}

/* A oneof's case, or a list's count. */
static void *quantifier_of(ProtobufCMessage *message, const ProtobufCFieldDescriptor *field)
{
    return (char *)message + field->quantifier_offset;
}

static bool leads_deeper(ProtobufCMessage *message, const ProtobufCFieldDescriptor *field)
{
    if (field->type != PROTOBUF_C_TYPE_MESSAGE &&
        !(field->type == PROTOBUF_C_TYPE_BYTES && inner_type(field)))
        return false;
    if (is_oneof(field))
        return *(uint32_t *)quantifier_of(message, field) == field->id;
    void *first_word;
    memcpy(&first_word, (char *)message + field->offset, sizeof first_word);
    return first_word != NULL;
}

/* Prefers those that hold more, or the depths of a message would hardly ever change. */
static const ProtobufCFieldDescriptor *pick_field(ProtobufCMessage *message, unsigned *random)
{
    const ProtobufCMessageDescriptor *type = message->descriptor;
    const ProtobufCFieldDescriptor *field = &type->fields[pick(random, type->n_fields)];
    size_t tries = pick(random, is_oneof(field) ? 16 : 2) ? 4 * type->n_fields : 0;
    for (; tries > 0 && !leads_deeper(message, field); tries--)
        field = &type->fields[pick(random, type->n_fields)];
    return field;
}

static void change_message(ProtobufCMessage *message, int depth, unsigned *random)
{
    if (message->descriptor->n_fields == 0 || depth > DEPTH_MAX)
        return;
    const ProtobufCFieldDescriptor *field = pick_field(message, random);
    void *value = (char *)message + field->offset;
    if (is_oneof(field) && *(uint32_t *)quantifier_of(message, field) != field->id) {
        *(uint32_t *)quantifier_of(message, field) = field->id;
        memset(value, 0, width_of(field));
    }
    if (field->label == PROTOBUF_C_LABEL_REPEATED)
        change_list(field, quantifier_of(message, field), value, depth, random);
    else if (field->type == PROTOBUF_C_TYPE_MESSAGE && !is_oneof(field) && !pick(random, 10))
        *(void **)value = NULL;
    else
        change_value(field, value, depth, random);

    Store__Chunk *chunk = message->descriptor == &store__chunk__descriptor ? (Store__Chunk *)message : NULL;
    if (chunk && chunk->snapshot && value == &chunk->snapshot)
        chunk->total = chunk->offset + chunk->snapshot->state.len;
}

/* NOLINTEND(misc-no-recursion) */

size_t mutate_message(const ProtobufCMessageDescriptor *type, uint8_t *bytes, size_t size, size_t room,
                      unsigned *random)
{
    arena_used = 0;
    ProtobufCMessage *message = protobuf_c_message_unpack(type, &allocator, size, bytes);
    message = message ? message : blank(type);
    do
        change_message(message, 0, random);
    while (pick(random, 2) && arena_used < ARENA_BYTES / 16);
    return protobuf_c_message_get_packed_size(message) <= room ? protobuf_c_message_pack(message, bytes)
                                                               : size;
}
