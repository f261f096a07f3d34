/* Ownership of whole protobuf messages. */
#ifndef PROTO_MESSAGE_H
#define PROTO_MESSAGE_H

#include <protobuf-c/protobuf-c.h>

/* For bytes from outside; NULL if they are malformed. protobuf-c alone takes a field of number 0 if its tag
 * is padded, and then cannot read back its own copy of the message. */
void *message_unpack(const ProtobufCMessageDescriptor *type, ProtobufCAllocator *allocator, size_t size,
                     const uint8_t *bytes);

/* A deep copy, or NULL if memory is short. */
void *message_try_clone(const ProtobufCMessage *message);

/* For an unpacked or cloned message. NULL is allowed. */
void message_free(void *message);

#endif
