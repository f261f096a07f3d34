/* One epoll set for all wires. Writes block, and reads do not. */
#include "tests/bench/scale/wire.h"

#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <openssl/err.h>

#include "proto/transitions.h"

enum { EVENTS_MAX = 64, READ_BYTES_MAX = 16 << 10, SENT_BYTES_MAX = 4096 };

static struct tls tls;
static int poller;

static const state_set wire_transitions[] = {
    /* It is dialled or accepted, or begins to listen. */
    [WIRE_CLOSED] = TO(WIRE_HANDSHAKING) | TO(WIRE_LISTENING),
    /* The handshake ends, the other end hangs up, or its node is lost. */
    [WIRE_HANDSHAKING] = TO(WIRE_OPEN) | TO(WIRE_CLOSED) | TO(WIRE_ABANDONED),
    /* The other end hangs up, or its node is lost. */
    [WIRE_OPEN] = TO(WIRE_CLOSED) | TO(WIRE_ABANDONED),
    /* It stops, or its node is lost. */
    [WIRE_LISTENING] = TO(WIRE_CLOSED) | TO(WIRE_ABANDONED),
    [WIRE_ABANDONED] = FINAL_STATE,
};

static void set_state(struct scale_wire *wire, enum scale_wire_state state)
{
    assert(TRANSITION_IS_ALLOWED(wire_transitions, wire->state, state));
    wire->state = state;
}

static int must(int result, const char *what)
{
    if (result < 0)
        err(1, "%s", what);
    return result;
}

void wires_init(const char *key_file)
{
    char error[TEXT_BYTES_MAX];
    if (!tls_init(&tls, key_file, error))
        errx(1, "%s", error);
    /* No handshake is timed, and thousands take a minute on a system that prefers P-384. */
    if (!SSL_CTX_set1_groups_list(tls.context, "X25519:P-256:P-384"))
        errx(1, "cannot choose a key exchange: %s", tls_failure());
    poller = must(epoll_create1(0), "epoll_create1");
    signal(SIGPIPE, SIG_IGN);
    struct rlimit limit;
    must(getrlimit(RLIMIT_NOFILE, &limit), "getrlimit");
    limit.rlim_cur = limit.rlim_max;
    must(setrlimit(RLIMIT_NOFILE, &limit), "setrlimit");
}

static struct sockaddr_in loopback(int port)
{
    return (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

static void watch(int fd, struct scale_wire *wire)
{
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = wire};
    must(epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event), "epoll_ctl");
}

int wire_listen(struct scale_wire *wire, const struct scale_wire_listener *listener, int port)
{
    struct sockaddr_in address = loopback(port);
    int port_fd = must(socket(AF_INET, SOCK_STREAM, 0), "socket");
    setsockopt(port_fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    must(bind(port_fd, (struct sockaddr *)&address, sizeof address), "bind");
    must(listen(port_fd, SOMAXCONN), "listen");
    must(getsockname(port_fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}), "getsockname");
    set_state(wire, WIRE_LISTENING);
    wire->fd = port_fd;
    wire->listener = listener;
    watch(port_fd, wire);
    return ntohs(address.sin_port);
}

void wire_stop_listening(struct scale_wire *wire)
{
    set_state(wire, WIRE_CLOSED);
    close(wire->fd);
}

static void shake_hands(struct scale_wire *wire)
{
    int outcome = SSL_get_error(wire->session.ssl, SSL_do_handshake(wire->session.ssl));
    if (outcome == SSL_ERROR_WANT_READ || outcome == SSL_ERROR_SYSCALL) /* a read will find a reset */
        return;
    if (outcome != SSL_ERROR_NONE)
        errx(1, "a handshake failed: %s", tls_failure());
    set_state(wire, WIRE_OPEN);
    wire->listener->opened(wire);
}

static void start(struct scale_wire *wire, const struct scale_wire_listener *listener, int fd, bool dials)
{
    set_state(wire, WIRE_HANDSHAKING);
    *wire = (struct scale_wire){
        .fd = fd, .listener = listener, .state = wire->state, .reader.limit = PEER_BYTES_MAX};
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (!tls_session_init(&wire->session, &tls, fd, dials, 0))
        errx(1, "out of memory");
    watch(fd, wire);
    shake_hands(wire);
}

bool wire_try_dial(struct scale_wire *wire, const struct scale_wire_listener *listener, int port)
{
    struct sockaddr_in address = loopback(port);
    int fd = must(socket(AF_INET, SOCK_STREAM, 0), "socket");
    if (connect(fd, (struct sockaddr *)&address, sizeof address) != 0) {
        close(fd);
        return false;
    }
    start(wire, listener, fd, true);
    return true;
}

void wire_dial(struct scale_wire *wire, const struct scale_wire_listener *listener, int port)
{
    if (!wire_try_dial(wire, listener, port))
        err(1, "connect");
}

void wire_hang_up(struct scale_wire *wire)
{
    if (wire->state == WIRE_OPEN)
        shutdown(wire->fd, SHUT_RDWR);
}

void wire_abandon(struct scale_wire *wire)
{
    if (wire->state == WIRE_CLOSED || wire->state == WIRE_ABANDONED)
        return;
    epoll_ctl(poller, EPOLL_CTL_DEL, wire->fd, NULL);
    set_state(wire, WIRE_ABANDONED);
}

static void end(struct scale_wire *wire)
{
    close(wire->fd);
    tls_session_free(&wire->session);
    frame_reader_free(&wire->reader);
    set_state(wire, WIRE_CLOSED);
    wire->listener->closed(wire);
}

/* A failed write ends nothing: the read side finds out. */
void wire_send_frame(struct scale_wire *wire, const uint8_t *frame, size_t size)
{
    if (wire->state == WIRE_OPEN && SSL_write(wire->session.ssl, frame, (int)size) <= 0)
        ERR_clear_error();
}

void wire_send(struct scale_wire *wire, const ProtobufCMessage *message)
{
    uint8_t frame[SENT_BYTES_MAX];
    size_t size = frame_size(message);
    if (size > sizeof frame)
        errx(1, "a message of %zu bytes is too long", size);
    frame_pack(message, frame);
    wire_send_frame(wire, frame, size);
}

/* The frame reader would decode each message, and that would cost more than the voters' work on it. */
static void deliver(struct scale_wire *wire)
{
    struct frame_reader *reader = &wire->reader;
    uint32_t length;
    while (reader->end - reader->start >= sizeof length) {
        memcpy(&length, reader->bytes + reader->start, sizeof length);
        size_t size = ntohl(length);
        size_t start = reader->start + sizeof length;
        if (reader->end < start + size)
            return;
        reader->start = start + size;
        wire->listener->received(wire, (ProtobufCBinaryData){.len = size, .data = reader->bytes + start});
    }
    if (reader->start == reader->end && reader->capacity > READ_BYTES_MAX)
        frame_reader_free(reader); /* or each node would keep room for a whole view */
}

/* Returns whether more may be waiting. */
static bool read_from(struct scale_wire *wire)
{
    static uint8_t bytes[READ_BYTES_MAX];
    ssize_t got = recv(wire->fd, bytes, sizeof bytes, MSG_DONTWAIT);
    if (got < 0 && errno == EAGAIN)
        return false;
    if (got <= 0 || !tls_session_feed(&wire->session, bytes, (size_t)got)) {
        end(wire);
        return false;
    }
    if (wire->state == WIRE_HANDSHAKING)
        shake_hands(wire);
    while (wire->state == WIRE_OPEN && tls_session_has_input(&wire->session)) {
        size_t room, size;
        uint8_t *space = frame_reader_space(&wire->reader, &room);
        if (!space || !SSL_read_ex(wire->session.ssl, space, room, &size))
            break;
        frame_reader_filled(&wire->reader, size);
        deliver(wire);
    }
    return got == sizeof bytes;
}

void wires_poll(int timeout_ms)
{
    struct epoll_event events[EVENTS_MAX];
    int count = epoll_wait(poller, events, EVENTS_MAX, timeout_ms);
    for (int i = 0; i < count; i++) {
        struct scale_wire *wire = events[i].data.ptr;
        if (wire->state == WIRE_LISTENING) {
            int fd = must(accept(wire->fd, NULL, NULL), "accept");
            start(wire->listener->accepting(wire), wire->listener, fd, false);
            continue;
        }
        while (read_from(wire))
            continue;
    }
}
