/* Moves bytes between a socket, OpenSSL and the framing. */
#include "client/cli/run/meeting/link.h"

#include <assert.h>
#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/cli/errors.h"
#include "client/cli/input.h"
#include "meeting.pb-c.h"

enum {
    TO_HOST_BYTES_MAX = 4096,       /* of one message */
    TO_GUEST_BYTES_MAX = 5 << 20,   /* likewise: a lineup of NODES_MAX machines with the longest names */
    FROM_GUEST_BYTES_MAX = 1 << 18, /* of a whole connection */
    READ_BYTES = 16384,

    /* A machine that dies closes nothing. These find that out in 15 s, or in 1 s if it is up again,
     * which a witness needs: see WITNESS_TIME_MS. */
    KEEPALIVE_IDLE_S = 1,
    KEEPALIVE_PAUSE_S = 1,
    KEEPALIVE_PROBES = 14,
    SUSPICIOUS_PROBES = 3,
};

static void set_socket_option(int fd, int level, int option, int value)
{
    setsockopt(fd, level, option, &value, sizeof value);
}

void meeting_link_open(struct meeting_link *link, const struct tls *tls, int fd, bool is_guest)
{
    *link = (struct meeting_link){.fd = fd};
    if (is_guest) {
        link->budget = SIZE_MAX; /* the host has the secret, and the wait for it a deadline */
        link->reader =
            (struct frame_reader){.type = &meeting__to_guest__descriptor, .limit = TO_GUEST_BYTES_MAX};
    } else {
        link->budget = FROM_GUEST_BYTES_MAX;
        link->reader =
            (struct frame_reader){.type = &meeting__to_host__descriptor, .limit = TO_HOST_BYTES_MAX};
    }
    set_socket_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    set_socket_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_socket_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_S);
    set_socket_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_PAUSE_S);
    set_socket_option(fd, IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES);
    check_allocation(tls_session_init(&link->session, tls, fd, is_guest, 0));
}

void meeting_link_expect_lineup(struct meeting_link *link)
{
    link->reader.limit = TO_GUEST_BYTES_MAX;
    link->budget = FROM_GUEST_BYTES_MAX + TO_GUEST_BYTES_MAX;
}

void meeting_link_close(struct meeting_link *link)
{
    tls_session_free(&link->session);
    frame_reader_free(&link->reader);
    free(link->output);
    close(link->fd);
}

void meeting_link_send(struct meeting_link *link, const ProtobufCMessage *message)
{
    assert(!link->last);
    size_t size = frame_size(message);
    link->output = allocated(realloc(link->output, link->output_size + size));
    frame_pack(message, link->output + link->output_size);
    link->output_size += size;
}

void meeting_link_send_last(struct meeting_link *link, const uint8_t *bytes, size_t size)
{
    assert(!link->last);
    link->last = bytes;
    link->last_size = size;
}

bool meeting_link_has_output(const struct meeting_link *link)
{
    return link->output_size > 0 || link->last_size > 0;
}

bool meeting_link_is_unanswered(const struct meeting_link *link)
{
    struct tcp_info info = {0};
    getsockopt(link->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info.tcpi_probes >= SUSPICIOUS_PROBES;
}

short meeting_link_events(const struct meeting_link *link)
{
    bool wants_to_write = link->is_blocked || (link->is_secure && meeting_link_has_output(link));
    return wants_to_write ? POLLIN | POLLOUT : POLLIN;
}

/* Returns how many were written. If the other end has gone, its last message may still wait to be read, so a
 * failure only discards the bytes. */
static size_t write_some(struct meeting_link *link, const uint8_t *bytes, size_t size)
{
    size_t written = 0;
    ERR_clear_error();
    if (SSL_write_ex(link->session.ssl, bytes, size, &written))
        return written;
    link->is_blocked = SSL_get_error(link->session.ssl, 0) == SSL_ERROR_WANT_WRITE;
    return link->is_blocked ? 0 : size;
}

static void write_output(struct meeting_link *link)
{
    while (link->output_size > 0 && !link->is_blocked) {
        size_t written = write_some(link, link->output, link->output_size);
        link->output_size -= written;
        memmove(link->output, link->output + written, link->output_size);
    }
    while (link->last_size > 0 && !link->is_blocked) {
        size_t written = write_some(link, link->last, link->last_size);
        link->last += written;
        link->last_size -= written;
    }
}

/* What came of one step of reading. */
enum meeting_read { READ_PROGRESS, READ_BLOCKED, READ_END };

static enum meeting_read read_socket(struct meeting_link *link)
{
    uint8_t bytes[READ_BYTES];
    ssize_t size = TEMP_FAILURE_RETRY(recv(link->fd, bytes, sizeof bytes, 0));
    if (size < 0 && errno == EAGAIN)
        return READ_BLOCKED;
    if (size <= 0 || (size_t)size > link->budget)
        return READ_END;
    link->budget -= (size_t)size;
    check_allocation(tls_session_feed(&link->session, bytes, (size_t)size));
    return READ_PROGRESS;
}

/* After a call of OpenSSL's that has returned this. */
static enum meeting_read serve_openssl(struct meeting_link *link, int result)
{
    switch (SSL_get_error(link->session.ssl, result)) {
    case SSL_ERROR_WANT_READ:
        return read_socket(link);
    case SSL_ERROR_WANT_WRITE:
        link->is_blocked = true;
        return READ_BLOCKED;
    default:
        link->has_other_key = !link->is_secure && tls_session_blames_key(&link->session);
        return READ_END;
    }
}

static enum meeting_read shake_hands(struct meeting_link *link)
{
    ERR_clear_error();
    int result = SSL_do_handshake(link->session.ssl);
    link->is_secure = result == 1;
    return link->is_secure ? READ_PROGRESS : serve_openssl(link, result);
}

static enum meeting_read read_plain_text(struct meeting_link *link)
{
    size_t room, size;
    uint8_t *space = allocated(frame_reader_space(&link->reader, &room));
    ERR_clear_error();
    if (!SSL_read_ex(link->session.ssl, space, room, &size))
        return serve_openssl(link, 0);
    frame_reader_filled(&link->reader, size);
    return READ_PROGRESS;
}

enum meeting_input meeting_link_next(struct meeting_link *link, ProtobufCMessage **message)
{
    link->is_blocked = false;
    for (;;) {
        if (link->is_secure)
            write_output(link);
        enum frame_status status = frame_reader_next(&link->reader, message);
        if (status != FRAME_INCOMPLETE)
            return status == FRAME_READY ? MEETING_INPUT_MESSAGE : MEETING_INPUT_END;
        enum meeting_read step = link->is_secure ? read_plain_text(link) : shake_hands(link);
        if (step != READ_PROGRESS)
            return step == READ_BLOCKED ? MEETING_INPUT_NONE : MEETING_INPUT_END;
    }
}

static struct meeting_address describe_address(const struct sockaddr_storage *address, socklen_t size)
{
    char text[HOST_BYTES_MAX + 1] = "";
    getnameinfo((const struct sockaddr *)address, size, text, sizeof text, NULL, 0, NI_NUMERICHOST);
    /* A socket for both families shows an IPv4 address with this prefix. */
    const char *plain = text;
    if (strchr(text, '.'))
        skip_prefix(&plain, "::ffff:");
    struct meeting_address described;
    snprintf(described.text, sizeof described.text, "%s", plain);
    return described;
}

struct meeting_address meeting_link_own_address(const struct meeting_link *link)
{
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    getsockname(link->fd, (struct sockaddr *)&address, &size);
    return describe_address(&address, size);
}

struct meeting_address meeting_link_peer_address(const struct meeting_link *link)
{
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    getpeername(link->fd, (struct sockaddr *)&address, &size);
    return describe_address(&address, size);
}
