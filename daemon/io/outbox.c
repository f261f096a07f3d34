#include "daemon/io/outbox.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "daemon/core/base.h"
#include "proto/frame.h"

bool outbox_add(struct outbox *outbox, const ProtobufCMessage *message)
{
    if (outbox->sent > 0) {
        memmove(outbox->bytes, outbox->bytes + outbox->sent, outbox->size - outbox->sent);
        outbox->size -= outbox->sent;
        outbox->sent = 0;
    }
    size_t size = outbox->size + frame_size(message);
    errno = ENOBUFS;
    uint8_t *bytes = size <= OUTBOX_BYTES_MAX ? try_reallocate(outbox->bytes, size) : NULL;
    if (!bytes)
        return false;
    frame_pack(message, bytes + outbox->size);
    outbox->bytes = bytes;
    outbox->size = size;
    return true;
}

bool outbox_flush(struct outbox *outbox, int fd)
{
    while (outbox->sent < outbox->size) {
        ssize_t sent = send(fd, outbox->bytes + outbox->sent, outbox->size - outbox->sent, MSG_NOSIGNAL);
        if (sent < 0 && (errno == EAGAIN || errno == EINTR))
            return true;
        if (sent < 0)
            break;
        outbox->sent += (size_t)sent;
    }
    outbox_free(outbox);
    return false;
}

void outbox_free(struct outbox *outbox)
{
    free(outbox->bytes);
    *outbox = (struct outbox){0};
}
