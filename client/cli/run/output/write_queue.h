/* Bytes for stdout and stderr, in one order, written without ever waiting for whoever reads them. */
#ifndef CLIENT_CLI_RUN_OUTPUT_WRITE_QUEUE_H
#define CLIENT_CLI_RUN_OUTPUT_WRITE_QUEUE_H

#include <poll.h>
#include <stddef.h>
#include <sys/queue.h>

struct write_queue {
    STAILQ_HEAD(, write_chunk) chunks;
    struct write_chunk *last; /* to which bytes are added, or NULL */
    size_t bytes;             /* that the chunks have room for */
};

void write_queue_init(struct write_queue *queue);
void write_queue_free(struct write_queue *queue);

/* Queues the three parts. Up to PIPE_BUF bytes go in one write, so no other process gets between them. */
void write_queue_add(struct write_queue *queue, int fd, const char *before, const char *text, size_t length,
                     const char *after);

/* What to poll before the next write_queue_write. Its fd is -1 when nothing is queued. */
struct pollfd write_queue_pollfd(const struct write_queue *queue);

/* Writes what can be written now, and drops what a stream refuses. Returns the errno of a write that failed
 * although its reader had not gone, or 0. */
int write_queue_write(struct write_queue *queue);

#endif
