#ifndef DAEMON_IO_CLIENT_INTERNAL_H
#define DAEMON_IO_CLIENT_INTERNAL_H

#include "daemon/io/client/connection.h"
#include "daemon/io/client/pace.h"
#include "daemon/io/client/page_watch.h"
#include "daemon/io/client/process.h"
#include "daemon/io/outbox.h"
#include "proto/bounds.h"
#include "proto/frame.h"

#define NO_MEMORY_EVIDENCE "its daemon ran out of memory"
#define NO_DESCRIPTOR_TEXT "the daemon has no descriptor left for another client: raise its RLIMIT_NOFILE"

struct connection {
    LIST_ENTRY(connection) link;
    struct connections *owner;
    int fd;
    uv_poll_t poll;
    int polled_events;
    bool is_admin, wants_room, is_paused;
    bool is_gone; /* so its last words are read at any pace */
    TAILQ_ENTRY(connection) pause_link;
    struct pace pace;
    struct frame_reader reader;
    struct outbox outbox;
    struct account *account;
    size_t buffered_bytes; /* in the reader and the outbox, as the account has it */
    int page_fd;           /* the latest descriptor that the client sent, until a join takes it */
    struct page_watch *page_watch;
    struct process process;
    struct session *session;
    const char *ending; /* how it ended, as evidence against its member; NULL while it is open */
};

/* connection.c */

/* The buffers go at once, since it may be their memory that is wanted. */
void connection_end(struct connection *connection, const char *evidence);

void connection_update_poll(struct connection *connection);

void connection_close_page_fd(struct connection *connection);

/* reading.c */

void reading_unpause(struct connection *connection);

void reading_stop_pacing(struct connection *connection);

/* One read for each turn of the loop, so that no client can starve the others. */
void reading_take_once(struct connection *connection);

/* bounds.c */

void bounds_count_buffers(struct connection *connection);

/* A client that reconnects in a loop must not fill the log. */
bool bounds_may_log(struct connections *connections);

/* A client that does not read cannot be told why. */
void bounds_cut_off(struct connection *connection, const char *evidence);

/* After a buffer may have grown. Any connection can end here. */
void bounds_check_buffers(struct connection *connection);

/* Each connection takes two descriptors, and one user gets three quarters of them at most. */
void bounds_check_descriptors(struct connection *connection, int newest);

#endif
