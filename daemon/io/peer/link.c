/* A link reads its socket itself and feeds the bytes to TLS, which bounds the work of each turn of the loop.
 * A link can end in the middle of a call from its owner, so ending only marks it, and it is closed and
 * reported later, from link_set_close_ended. */
#include "daemon/io/peer/link.h"

#include <assert.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <unistd.h>

#include <openssl/err.h>

#include "daemon/core/base.h"
#include "daemon/io/memory.h"
#include "daemon/io/outbox.h"
#include "daemon/io/peer/scratch.h"
#include "daemon/io/peer/tcp_counters.h"
#include "proto/frame.h"
#include "proto/text.h"
#include "proto/transitions.h"

enum {
    READ_BYTES_MAX = 64 << 10, /* for each turn of the loop, so that no link can starve the others */
    KEEPALIVE_IDLE_S = 60,
    KEEPALIVE_INTERVAL_S = 10,
};

_Static_assert((size_t)OUTBOX_BYTES_MAX > (size_t)PEER_BYTES_MAX, "the largest message must fit");

/* A dialled link begins as LINK_CONNECTING, and an accepted one as LINK_SERVER_HANDSHAKE. */
enum link_state {
    LINK_CONNECTING,       /* TCP's handshake */
    LINK_CLIENT_HANDSHAKE, /* TLS's, on a dialled link */
    LINK_SERVER_HANDSHAKE, /* TLS's, on an accepted link: the other end may be anyone */
    LINK_OPEN,             /* both ends hold the key, and the link has an owner */
    LINK_FAILED,           /* it ended before it opened */
    LINK_CLOSED,           /* it ended after it opened, so its owner must be told */
};

static const state_set link_transitions[] = {
    /* The socket is ready, or has an error to read; or the deadline passes, or the dialler stops. */
    [LINK_CONNECTING] = TO(LINK_CLIENT_HANDSHAKE) | TO(LINK_FAILED),
    /* The handshake succeeds; or it fails, the deadline passes, or the dialler stops. */
    [LINK_CLIENT_HANDSHAKE] = TO(LINK_OPEN) | TO(LINK_FAILED),
    /* The handshake succeeds; or it fails, the deadline passes, the link is shed, or the daemon stops. */
    [LINK_SERVER_HANDSHAKE] = TO(LINK_OPEN) | TO(LINK_FAILED),
    /* Either end closes it, it breaks, a message is bad, or too much waits to be sent. */
    [LINK_OPEN] = TO(LINK_CLOSED),
    [LINK_FAILED] = FINAL_STATE,
    [LINK_CLOSED] = FINAL_STATE,
};

struct peer_link {
    struct link_set *set;
    const struct links_listener *listener;
    enum link_state state;
    TAILQ_ENTRY(peer_link) entry;     /* in the set's list for that state */
    const struct link_origin *origin; /* NULL if it was accepted, or has been disowned */
    void *owner;                      /* from the listener, once it is open */
    struct link_fault fault;          /* why it ended */

    int fd;
    struct address_text peer;
    uv_poll_t poll;
    bool polls_for_room;
    uv_timer_t deadline; /* of the handshake */
    int closing_handles; /* the link is freed when libuv has let go of the last */

    struct tls_session session;
    bool has_received; /* any byte at all */
    struct frame_reader reader;
    struct outbox outbox;
};

static bool has_ended(const struct peer_link *link)
{
    return link->state == LINK_FAILED || link->state == LINK_CLOSED;
}

static struct link_list *list_of(const struct peer_link *link)
{
    if (has_ended(link))
        return &link->set->ended;
    if (link->state == LINK_SERVER_HANDSHAKE)
        return &link->set->unauthenticated;
    return &link->set->active;
}

static void add_to_list(struct peer_link *link)
{
    struct link_list *list = list_of(link);
    TAILQ_INSERT_TAIL(list, link, entry);
    if (link->state == LINK_SERVER_HANDSHAKE)
        link->set->unauthenticated_count++;
}

static void remove_from_list(struct peer_link *link)
{
    struct link_list *list = list_of(link);
    TAILQ_REMOVE(list, link, entry);
    if (link->state == LINK_SERVER_HANDSHAKE)
        link->set->unauthenticated_count--;
}

static void set_state(struct peer_link *link, enum link_state next)
{
    assert(TRANSITION_IS_ALLOWED(link_transitions, link->state, next));
    remove_from_list(link);
    link->state = next;
    add_to_list(link);
}

/* A dialler logs its own failures, and the core logs the nodes that it loses. A dialler that offered an
 * unknown key and has a known one to try next is only in the middle of a change of keys. */
static void log_fault(const struct peer_link *link, const struct link_fault *fault)
{
    struct link_set *set = link->set;
    if (link->state == LINK_SERVER_HANDSHAKE && link->session.offer != KEY_OFFER_NEXT_KNOWN)
        fault_log_once(&set->faults, uv_now(set->loop), "refused a connection from", &link->peer, fault);
    else if (link->state == LINK_OPEN && fault->kind != FAULT_BROKEN)
        fault_log_once(&set->faults, uv_now(set->loop), "closed the link with", &link->peer, fault);
}

/* The first fault stands. */
static void end(struct peer_link *link, struct link_fault fault)
{
    if (has_ended(link))
        return;
    if (fault.kind != FAULT_NONE)
        log_fault(link, &fault);
    link->fault = fault;
    set_state(link, link->state == LINK_OPEN ? LINK_CLOSED : LINK_FAILED);
}

static void on_ready(uv_poll_t *poll, int status, int events);

static void start_polling(struct peer_link *link, bool for_room)
{
    link->polls_for_room = for_room;
    uv_poll_start(&link->poll, for_room ? UV_READABLE | UV_WRITABLE : UV_READABLE, on_ready);
}

static void poll_for_room(struct peer_link *link, bool is_wanted)
{
    if (is_wanted != link->polls_for_room)
        start_polling(link, is_wanted);
}

/* SSL_get_error needs an empty queue. Clearing one that is empty already costs as much as a short record. */
static void clear_errors(void)
{
    if (ERR_peek_error())
        ERR_clear_error();
}

/* A failed write ends nothing: the read side finds out why, after the peer's last messages. */
static void flush(struct peer_link *link)
{
    assert(link->state == LINK_OPEN); /* nothing is sent to an end that has not shown the key */
    struct outbox *outbox = &link->outbox;
    SSL *ssl = link->session.ssl;
    size_t written;
    clear_errors();
    while (outbox->sent < outbox->size &&
           SSL_write_ex(ssl, outbox->bytes + outbox->sent, outbox->size - outbox->sent, &written))
        outbox->sent += written;
    bool is_full = outbox->sent < outbox->size && SSL_get_error(ssl, 0) == SSL_ERROR_WANT_WRITE;
    if (!is_full)
        outbox_free(outbox);
    poll_for_room(link, is_full);
}

void link_send(struct peer_link *link, const Rg__PeerMessage *message)
{
    if (has_ended(link))
        return;
    if (outbox_add(&link->outbox, &message->base)) {
        if (!link->polls_for_room)
            flush(link);
    } else if (errno == ENOMEM) {
        end(link, fault_of(FAULT_BACKLOG, "out of memory"));
    } else {
        end(link, fault_of(FAULT_BACKLOG, "over %d MiB wait to be sent", OUTBOX_BYTES_MAX >> 20));
    }
}

struct link_counters link_read_counters(const struct peer_link *link)
{
    return tcp_counters_read(link->fd);
}

void link_close(struct peer_link *link)
{
    if (link->state == LINK_OPEN)
        flush(link);
    end(link, (struct link_fault){.kind = FAULT_NONE});
}

void link_disown(struct peer_link *link)
{
    link_close(link);
    link->origin = NULL;
}

static void deliver_messages(struct peer_link *link)
{
    const struct links_listener *listener = link->listener;
    struct scratch scratch;
    scratch_init(&scratch);
    while (!has_ended(link)) {
        ProtobufCMessage *message;
        enum frame_status status = frame_reader_next_with(&link->reader, &scratch.allocator, &message);
        if (status == FRAME_INCOMPLETE)
            return;
        if (status == FRAME_READY) {
            listener->received(listener->context, link->owner, (Rg__PeerMessage *)message);
            scratch_release(&scratch, message);
        } else if (scratch.has_run_out) {
            end(link, fault_of(FAULT_MESSAGE, "out of memory"));
        } else {
            struct link_fault fault = {.kind = FAULT_MESSAGE};
            frame_reader_explain(&link->reader, fault.cause, sizeof fault.cause);
            end(link, fault);
        }
    }
}

static void decrypt(struct peer_link *link)
{
    while (link->state == LINK_OPEN && tls_session_has_input(&link->session)) {
        size_t room, got;
        uint8_t *space = memory_space_for_reader(&link->reader, &room);
        clear_errors();
        if (!space) {
            end(link, fault_of(FAULT_MESSAGE, "out of memory"));
        } else if (SSL_read_ex(link->session.ssl, space, room, &got)) {
            frame_reader_filled(&link->reader, got);
            deliver_messages(link);
        } else if (SSL_get_error(link->session.ssl, 0) == SSL_ERROR_WANT_READ) {
            return;
        } else {
            end(link, fault_of(FAULT_MESSAGE, "TLS failed: %s", tls_failure()));
        }
    }
}

static void open_link(struct peer_link *link)
{
    const struct links_listener *listener = link->listener;
    struct sockaddr_storage own = {0};
    getsockname(link->fd, (struct sockaddr *)&own, &(socklen_t){sizeof own});
    uv_timer_stop(&link->deadline);
    set_state(link, LINK_OPEN);
    const char *dialled = NULL;
    if (link->origin) {
        dialled = link->origin->voter;
        if (link->origin->opened)
            link->origin->opened(link->origin->context);
    }
    struct address_text own_address = address_describe((struct sockaddr *)&own);
    link->owner = listener->opened(listener->context, link, dialled, own_address.host, link->peer.with_port);
}

static void continue_handshake(struct peer_link *link)
{
    SSL *ssl = link->session.ssl;
    ERR_clear_error();
    int outcome = SSL_get_error(ssl, SSL_do_handshake(ssl));
    if (outcome == SSL_ERROR_WANT_READ || outcome == SSL_ERROR_WANT_WRITE) {
        poll_for_room(link, outcome == SSL_ERROR_WANT_WRITE);
    } else if (outcome == SSL_ERROR_SYSCALL) {
        end(link, fault_of(FAULT_BROKEN, "%m"));
    } else if (outcome == SSL_ERROR_NONE && SSL_session_reused(ssl)) {
        /* OpenSSL calls a session reused exactly when the pre-shared key was used. */
        poll_for_room(link, false);
        open_link(link);
    } else if (tls_session_blames_key(&link->session)) {
        end(link,
            fault_of(FAULT_WRONG_KEY, "wrong key: it holds none of the keys in this daemon's key file"));
    } else {
        end(link, fault_of(FAULT_HANDSHAKE, "its TLS handshake is not a regroupd's: %s", tls_failure()));
    }
}

static bool starts_tls(uint8_t first_byte)
{
    return first_byte == SSL3_RT_HANDSHAKE || first_byte == SSL3_RT_ALERT;
}

/* Returns whether there was anything to read. */
static bool read_once(struct peer_link *link)
{
    uint8_t bytes[READ_BYTES_MAX];
    ssize_t got = recv(link->fd, bytes, sizeof bytes, 0);
    if (got < 0) {
        if (errno != EAGAIN && errno != EINTR)
            end(link, fault_of(FAULT_BROKEN, "%m"));
        return false;
    }
    if (got == 0) {
        const char *when = link->state == LINK_OPEN ? "" : " before the handshake's end";
        end(link, fault_of(FAULT_BROKEN, "it hung up%s", when));
        return false;
    }
    if (!link->has_received && !starts_tls(bytes[0]))
        end(link, fault_of(FAULT_NOT_TLS, "what it sent is not TLS, so it is no regroupd"));
    else if (!tls_session_feed(&link->session, bytes, (size_t)got))
        end(link, fault_of(FAULT_MESSAGE, "out of memory"));
    link->has_received = true;
    return true;
}

static bool is_in_handshake(const struct peer_link *link)
{
    return link->state == LINK_CLIENT_HANDSHAKE || link->state == LINK_SERVER_HANDSHAKE;
}

/* The first messages may come in the same read as the handshake's end. */
static void advance(struct peer_link *link)
{
    if (is_in_handshake(link))
        continue_handshake(link);
    if (link->state == LINK_OPEN)
        decrypt(link);
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    struct peer_link *link = poll->data;
    if (has_ended(link))
        return;
    if (link->state == LINK_CONNECTING)
        set_state(link, LINK_CLIENT_HANDSHAKE);
    if (status < 0) { /* libuv has stopped polling, and the socket holds all that will ever come */
        while (!has_ended(link) && read_once(link))
            advance(link);
        end(link, fault_of(FAULT_BROKEN, "the connection broke"));
        return;
    }
    if (link->state == LINK_OPEN && (events & UV_WRITABLE))
        flush(link);
    if (events & UV_READABLE)
        read_once(link);
    advance(link);
}

static void on_deadline(uv_timer_t *timer)
{
    struct peer_link *link = timer->data;
    /* Timers run before sockets are read, so after a pause of this daemon the answer may be waiting. */
    if (is_in_handshake(link))
        on_ready(&link->poll, 0, UV_READABLE);
    if (link->state == LINK_OPEN || has_ended(link))
        return;
    const char *awaited = link->state == LINK_CONNECTING ? "connection" : "handshake";
    end(link, fault_of(FAULT_SILENT, "no %s within %s", awaited,
                       duration_format(link->set->handshake_timeout_ms).text));
}

static void set_socket_options(int fd)
{
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    /* Doubling the wait between retransmissions would make a brief outage look twice as long. */
    setsockopt(fd, IPPROTO_TCP, TCP_THIN_LINEAR_TIMEOUTS, &(int){1}, sizeof(int));
    /* Heartbeats find a lost node. This only frees the descriptor of an idle link to one. */
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){KEEPALIVE_IDLE_S}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int){KEEPALIVE_INTERVAL_S}, sizeof(int));
}

struct peer_link *link_start(struct link_set *set, const struct links_listener *listener, int fd,
                             const struct sockaddr *peer, const struct link_origin *origin)
{
    bool is_dialled = origin != NULL;
    size_t key = is_dialled ? origin->key : 0;
    struct peer_link *link = allocate(1, sizeof *link);
    *link = (struct peer_link){
        .set = set,
        .listener = listener,
        .state = is_dialled ? LINK_CONNECTING : LINK_SERVER_HANDSHAKE,
        .origin = origin,
        .fd = fd,
        .peer = address_describe(peer),
        .reader = {.type = &rg__peer_message__descriptor, .limit = PEER_BYTES_MAX},
    };
    if (!tls_session_init(&link->session, &set->tls, fd, is_dialled, key) ||
        uv_poll_init(set->loop, &link->poll, fd) != 0) {
        tls_session_free(&link->session);
        free(link);
        close(fd);
        return NULL;
    }
    set_socket_options(fd);
    uv_timer_init(set->loop, &link->deadline);
    link->deadline.data = link;
    link->poll.data = link;
    uv_timer_start(&link->deadline, on_deadline, set->handshake_timeout_ms, 0);
    start_polling(link, is_dialled); /* a connecting socket becomes writable when it has connected */
    add_to_list(link);
    return link;
}

void link_set_init(struct link_set *set)
{
    TAILQ_INIT(&set->unauthenticated);
    TAILQ_INIT(&set->active);
    TAILQ_INIT(&set->ended);
}

/* A daemon names its key in its first bytes, so the oldest link that has named no known key is the
 * likeliest to be no daemon. */
void link_set_shed_unauthenticated(struct link_set *set)
{
    struct peer_link *link;
    TAILQ_FOREACH (link, &set->unauthenticated, entry)
        if (link->session.offer != KEY_OFFER_KNOWN)
            break;
    if (!link)
        link = TAILQ_FIRST(&set->unauthenticated);
    end(link, fault_of(FAULT_CROWDED, "%zu handshakes are pending, and it had waited longest",
                       set->unauthenticated_count));
}

static void on_handle_closed(uv_handle_t *handle)
{
    struct peer_link *link = handle->data;
    if (--link->closing_handles == 0)
        free(link);
}

static void release(struct peer_link *link)
{
    tls_session_free(&link->session);
    frame_reader_free(&link->reader);
    outbox_free(&link->outbox);
    link->closing_handles = 2;
    uv_close((uv_handle_t *)&link->deadline, on_handle_closed);
    uv_close((uv_handle_t *)&link->poll, on_handle_closed);
    close(link->fd);
}

bool link_set_close_ended(struct link_set *set)
{
    bool has_told_listener = false;
    while (!TAILQ_EMPTY(&set->ended)) {
        struct peer_link *link = TAILQ_FIRST(&set->ended);
        remove_from_list(link);
        release(link); /* its memory lasts until the loop runs again */
        if (link->origin)
            link->origin->ended(link->origin->context, &link->fault);
        if (link->state == LINK_CLOSED) {
            link->listener->closed(link->listener->context, link->owner);
            has_told_listener = true;
        }
    }
    return has_told_listener;
}

void link_set_close_all(struct link_set *set)
{
    while (!TAILQ_EMPTY(&set->unauthenticated))
        link_close(TAILQ_FIRST(&set->unauthenticated));
    /* An origin that hears of a wrong key may start another link at once, with the next key. */
    do {
        while (!TAILQ_EMPTY(&set->active))
            link_close(TAILQ_FIRST(&set->active));
        link_set_close_ended(set);
    } while (!TAILQ_EMPTY(&set->active));
}
