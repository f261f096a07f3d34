/* A queue of output, written in pieces that cannot block. */
#include "client/cli/run/output/write_queue.h"

#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "client/cli/errors.h"

/* Lines for one stream: as many as fit in PIPE_BUF, or a single longer one. */
struct write_chunk {
    STAILQ_ENTRY(write_chunk) link;
    int fd;
    size_t length;  /* of the lines */
    size_t written; /* of that length */
    char bytes[];
};

void write_queue_init(struct write_queue *queue)
{
    *queue = (struct write_queue){0};
    STAILQ_INIT(&queue->chunks);
}

static void drop_first(struct write_queue *queue)
{
    struct write_chunk *chunk = STAILQ_FIRST(&queue->chunks);
    STAILQ_REMOVE_HEAD(&queue->chunks, link);
    queue->bytes -= MAX(chunk->length, PIPE_BUF);
    if (queue->last == chunk)
        queue->last = NULL;
    free(chunk);
}

void write_queue_free(struct write_queue *queue)
{
    while (!STAILQ_EMPTY(&queue->chunks))
        drop_first(queue);
}

static struct write_chunk *chunk_with_room(struct write_queue *queue, int fd, size_t length)
{
    struct write_chunk *chunk = queue->last;
    if (chunk && chunk->fd == fd && chunk->length + length <= PIPE_BUF)
        return chunk;
    size_t capacity = MAX(length, PIPE_BUF);
    chunk = allocated(malloc(sizeof *chunk + capacity));
    *chunk = (struct write_chunk){.fd = fd};
    STAILQ_INSERT_TAIL(&queue->chunks, chunk, link);
    queue->last = chunk;
    queue->bytes += capacity;
    return chunk;
}

void write_queue_add(struct write_queue *queue, int fd, const char *before, const char *text, size_t length,
                     const char *after)
{
    struct write_chunk *chunk = chunk_with_room(queue, fd, strlen(before) + length + strlen(after));
    char *end = mempcpy(chunk->bytes + chunk->length, before, strlen(before));
    end = mempcpy(end, text, length);
    end = mempcpy(end, after, strlen(after));
    chunk->length = end - chunk->bytes;
}

struct pollfd write_queue_pollfd(const struct write_queue *queue)
{
    const struct write_chunk *chunk = STAILQ_FIRST(&queue->chunks);
    return (struct pollfd){.fd = chunk ? chunk->fd : -1, .events = POLLOUT};
}

/* The streams are shared with other processes, so they cannot be made non-blocking. But a pipe that polls
 * as writable takes PIPE_BUF bytes at once. */
int write_queue_write(struct write_queue *queue)
{
    int error = 0;
    while (!STAILQ_EMPTY(&queue->chunks)) {
        struct pollfd stream = write_queue_pollfd(queue);
        if (poll(&stream, 1, 0) <= 0)
            break;
        struct write_chunk *chunk = STAILQ_FIRST(&queue->chunks);
        size_t left = chunk->length - chunk->written;
        ssize_t written = write(chunk->fd, chunk->bytes + chunk->written, MIN(left, PIPE_BUF));
        if (written < 0) {
            if (errno == EAGAIN || errno == EINTR)
                break;
            bool reader_is_gone = errno == EPIPE || (stream.revents & (POLLHUP | POLLNVAL));
            if (!reader_is_gone && !error)
                error = errno;
        }
        if (written > 0)
            chunk->written += written;
        if (written <= 0 || chunk->written == chunk->length)
            drop_first(queue);
    }
    return error;
}
