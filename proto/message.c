#include "proto/message.h"

#include <stdbool.h>
#include <stdlib.h>

/* NOLINTNEXTLINE(misc-no-recursion): no schema is recursive */
static bool has_field_zero(const ProtobufCMessage *message)
{
    for (unsigned i = 0; i < message->n_unknown_fields; i++)
        if (message->unknown_fields[i].tag == 0)
            return true;
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        if (field->type != PROTOBUF_C_TYPE_MESSAGE)
            continue;
        const void *value = (const char *)message + field->offset;
        const void *quantifier = (const char *)message + field->quantifier_offset;
        ProtobufCMessage *const *parts = value;
        size_t count = 1;
        if (field->label == PROTOBUF_C_LABEL_REPEATED) {
            parts = *(ProtobufCMessage * *const *)value;
            count = *(const size_t *)quantifier;
        } else if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) {
            count = *(const uint32_t *)quantifier == field->id;
        }
        while (count-- > 0)
            if (parts[count] && has_field_zero(parts[count]))
                return true;
    }
    return false;
}

void *message_unpack(const ProtobufCMessageDescriptor *type, ProtobufCAllocator *allocator, size_t size,
                     const uint8_t *bytes)
{
    ProtobufCMessage *message = protobuf_c_message_unpack(type, allocator, size, bytes);
    if (!message || !has_field_zero(message))
        return message;
    protobuf_c_message_free_unpacked(message, allocator);
    return NULL;
}

void *message_try_clone(const ProtobufCMessage *message)
{
    uint8_t *bytes = malloc(protobuf_c_message_get_packed_size(message) + 1);
    if (!bytes)
        return NULL;
    size_t size = protobuf_c_message_pack(message, bytes);
    void *clone = protobuf_c_message_unpack(message->descriptor, NULL, size, bytes);
    free(bytes);
    return clone;
}

void message_free(void *message)
{
    if (message)
        protobuf_c_message_free_unpacked(message, NULL);
}
