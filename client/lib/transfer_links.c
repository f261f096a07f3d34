/* Moves transfers over non-blocking sockets, straight from and to the application's memory. On the wire a
 * link is the hello, and then a header and the data for each transfer. The receiver sends back one byte, a
 * receipt, for each transfer that it has finished. */
#include "client/lib/transfer_links.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/lib/fork.h"

/* What one link may do in a turn, so that the others progress too, and the end of the round is soon seen. */
enum { BYTES_PER_CALL_MAX = 4 << 20, TRANSFERS_PER_TURN_MAX = 64, RECEIPTS_PER_TURN_MAX = 1024 };

/* A transfer's parts share one system call, and so one packet if they are small. */
enum { PART_HELLO, PART_HEADER, PART_DATA, PARTS };

static size_t count_links(int size)
{
    return (size_t)size * TRANSFER_DIRECTIONS;
}

static struct transfer_link *find_link(struct transfer_links *links, int peer,
                                       enum transfer_direction direction)
{
    assert(peer >= 0 && peer < links->size);
    return &links->links[peer * TRANSFER_DIRECTIONS + direction];
}

/* The view. Every socket is opened and closed with forks held off, so that a child knows which to close. */

void transfer_links_init(struct transfer_links *links)
{
    *links = (struct transfer_links){0};
    tcp_listener_init(&links->listener);
    STAILQ_INIT(&links->finished);
}

regroup_result transfer_links_enter(struct transfer_links *links, int rank, int size, const uint8_t *token)
{
    assert(links->size == 0);
    struct transfer_link *all = calloc(count_links(size), sizeof *all);
    struct pollfd *poll_fds = calloc(1 + TCP_LISTENER_FDS_MAX + count_links(size), sizeof *poll_fds);
    if (!all || !poll_fds) {
        free(all);
        free(poll_fds);
        return regroup_fail(REGROUP_FAILED, "there is no memory for the links of %d ranks", size);
    }
    for (size_t i = 0; i < count_links(size); i++) {
        all[i].peer = (int)(i / TRANSFER_DIRECTIONS);
        all[i].direction = i % TRANSFER_DIRECTIONS;
        all[i].fd = -1;
        STAILQ_INIT(&all[i].queue);
    }
    links->poll_fds = poll_fds;
    links->hello = (struct tcp_hello){.magic = TCP_MAGIC, .rank = (uint32_t)rank};
    memcpy(links->hello.token, token, sizeof links->hello.token);
    tcp_listener_set_token(&links->listener, token);

    fork_hold_off();
    links->links = all;
    links->size = size;
    fork_allow();
    return REGROUP_OK;
}

void transfer_links_leave(struct transfer_links *links)
{
    assert(LIST_EMPTY(&links->busy));
    fork_hold_off();
    for (size_t i = 0; i < count_links(links->size); i++)
        if (links->links[i].fd >= 0)
            tcp_socket_reset(links->links[i].fd);
    tcp_listener_close(&links->listener);
    free(links->links);
    free(links->poll_fds);
    transfer_links_init(links);
    fork_allow();
}

void transfer_links_drop_in_child(struct transfer_links *links)
{
    for (size_t i = 0; i < count_links(links->size); i++)
        if (links->links[i].fd >= 0)
            close(links->links[i].fd);
    for (int i = 0; i < links->listener.handshake_count; i++)
        close(links->listener.handshakes[i].fd);
    if (links->listener.fd >= 0)
        close(links->listener.fd);
}

/* The queues. */

static bool is_busy(const struct transfer_link *link)
{
    return !STAILQ_EMPTY(&link->queue) || link->receipts_due > 0;
}

void transfer_links_add(struct transfer_links *links, struct transfer *transfer)
{
    struct transfer_link *link = find_link(links, transfer->peer, transfer->direction);
    if (!is_busy(link))
        LIST_INSERT_HEAD(&links->busy, link, busy);
    STAILQ_INSERT_TAIL(&link->queue, transfer, in_queue);
}

void transfer_links_abandon(struct transfer_links *links)
{
    struct transfer_link *link;
    LIST_FOREACH (link, &links->busy, busy) {
        STAILQ_INIT(&link->queue);
        link->receipts_due = 0;
    }
    LIST_INIT(&links->busy);
}

bool transfer_links_have_receipts_due(const struct transfer_links *links)
{
    const struct transfer_link *link;
    LIST_FOREACH (link, &links->busy, busy)
        if (link->receipts_due > 0)
            return true;
    return false;
}

static void finish_first(struct transfer_links *links, struct transfer_link *link)
{
    struct transfer *transfer = STAILQ_FIRST(&link->queue);
    STAILQ_REMOVE_HEAD(&link->queue, in_queue);
    STAILQ_INSERT_TAIL(&links->finished, transfer, in_queue);
    link->moved_bytes = 0;
    link->receipts_due++;
}

/* Connecting. */

static regroup_result fail_link(const struct transfer_link *link, const char *cause)
{
    return regroup_fail(REGROUP_INTERRUPTED, "the link for transfers %s rank %d failed: %s",
                        link->direction == TRANSFER_SEND ? "to" : "from", link->peer, cause);
}

regroup_result transfer_links_listen(struct transfer_links *links, const char *host)
{
    fork_hold_off();
    regroup_result result = tcp_listener_open(&links->listener, host);
    fork_allow();
    /* The host comes from the daemon, so it is never the caller's mistake. */
    return result ? REGROUP_INTERRUPTED : REGROUP_OK;
}

regroup_result transfer_links_dial(struct transfer_link *link, const struct tcp_address *address)
{
    assert(link->direction == TRANSFER_SEND && link->fd < 0);
    fork_hold_off();
    link->fd = tcp_socket_dial(address);
    int error = errno;
    fork_allow();
    if (link->fd < 0)
        return fail_link(link, strerror(error));
    link->unsent_hello_bytes = sizeof(struct tcp_hello);
    return REGROUP_OK;
}

/* The token is all that the listener has checked, so the rank is not trusted. */
static void add_accepted(struct transfer_links *links, const struct tcp_handshake *handshake)
{
    uint32_t rank = handshake->hello.rank;
    struct transfer_link *link = NULL;
    if (rank < (uint32_t)links->size)
        link = find_link(links, (int)rank, TRANSFER_RECEIVE);
    if (link && link->fd < 0)
        link->fd = handshake->fd;
    else
        tcp_socket_reset(handshake->fd);
}

static regroup_result accept_all(struct transfer_links *links)
{
    struct tcp_handshake admitted;
    fork_hold_off();
    regroup_result result = tcp_listener_admit(&links->listener, &admitted);
    while (result == REGROUP_OK && admitted.fd >= 0) {
        add_accepted(links, &admitted);
        result = tcp_listener_admit(&links->listener, &admitted);
    }
    fork_allow();
    return result;
}

/* Moving. */

/* What is left of the link's first transfer, as far as one call may move it. */
static void describe_rest(struct transfer_links *links, struct transfer_link *link, struct iovec parts[PARTS])
{
    struct transfer *transfer = STAILQ_FIRST(&link->queue);
    struct transfer_header *header =
        link->direction == TRANSFER_SEND ? &transfer->header : &link->peers_header;
    size_t hello_offset = sizeof links->hello - link->unsent_hello_bytes;
    size_t header_offset = MIN(link->moved_bytes, sizeof *header);
    size_t data_offset = link->moved_bytes - header_offset;
    size_t data_bytes = MIN(transfer->header.bytes - data_offset, BYTES_PER_CALL_MAX);

    parts[PART_HELLO] =
        (struct iovec){.iov_base = (char *)&links->hello + hello_offset, .iov_len = link->unsent_hello_bytes};
    parts[PART_HEADER] =
        (struct iovec){.iov_base = (char *)header + header_offset, .iov_len = sizeof *header - header_offset};
    parts[PART_DATA] = (struct iovec){0};
    if (data_bytes > 0) /* an empty transfer may have a NULL address */
        parts[PART_DATA] =
            (struct iovec){.iov_base = (char *)transfer->address + data_offset, .iov_len = data_bytes};
}

static regroup_result check_header(const struct transfer_links *links, const struct transfer_link *link)
{
    const struct transfer_header *ours = &STAILQ_FIRST(&link->queue)->header;
    const struct transfer_header *theirs = &link->peers_header;
    if (ours->round == theirs->round && ours->bytes == theirs->bytes)
        return REGROUP_OK;
    const char *when = "";
    if (ours->round != theirs->round)
        when = theirs->round < ours->round ? " in an earlier round" : " in a later round";
    return regroup_fail(REGROUP_INVALID,
                        "the transfers differ: rank %" PRIu32 " receives %" PRIu64
                        " bytes, where rank %d sent %" PRIu64 "%s",
                        links->hello.rank, ours->bytes, link->peer, theirs->bytes, when);
}

/* Makes one system call for the link's first transfer. The data is read together with its header, and so
 * before the header is checked. That is harmless: no more than the expected size is read. */
static regroup_result move_some(struct transfer_links *links, struct transfer_link *link)
{
    struct iovec parts[PARTS];
    describe_rest(links, link, parts);
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = PARTS};
    bool is_sender = link->direction == TRANSFER_SEND;
    ssize_t moved = is_sender ? sendmsg(link->fd, &message, MSG_NOSIGNAL) : recvmsg(link->fd, &message, 0);
    if (moved < 0)
        return tcp_socket_not_ready() ? REGROUP_OK : fail_link(link, strerror(errno));
    if (moved == 0)
        return fail_link(link, "the peer closed it");

    size_t hello_bytes = MIN((size_t)moved, link->unsent_hello_bytes);
    link->unsent_hello_bytes -= hello_bytes;
    link->moved_bytes += (size_t)moved - hello_bytes;
    links->has_moved = true;
    bool completes_header = parts[PART_HEADER].iov_len > 0 && link->moved_bytes >= sizeof link->peers_header;
    if (!is_sender && completes_header)
        return check_header(links, link);
    return REGROUP_OK;
}

static regroup_result move_transfers(struct transfer_links *links, struct transfer_link *link)
{
    size_t finished_bytes = 0;
    for (int i = 0; i < TRANSFERS_PER_TURN_MAX && finished_bytes < BYTES_PER_CALL_MAX; i++) {
        const struct transfer *transfer = STAILQ_FIRST(&link->queue);
        if (!transfer)
            break;
        regroup_result result = move_some(links, link);
        if (result != REGROUP_OK || link->moved_bytes < sizeof transfer->header + transfer->header.bytes)
            return result;
        finished_bytes += link->moved_bytes;
        finish_first(links, link);
    }
    return REGROUP_OK;
}

static regroup_result move_receipts(struct transfer_links *links, struct transfer_link *link)
{
    char receipts[RECEIPTS_PER_TURN_MAX] = {0};
    size_t count = MIN(link->receipts_due, sizeof receipts);
    ssize_t moved = link->direction == TRANSFER_SEND ? recv(link->fd, receipts, count, 0)
                                                     : send(link->fd, receipts, count, MSG_NOSIGNAL);
    if (moved < 0)
        return tcp_socket_not_ready() ? REGROUP_OK : fail_link(link, strerror(errno));
    if (moved == 0)
        return fail_link(link, "the peer closed it");
    link->receipts_due -= (size_t)moved;
    links->has_moved = true;
    return REGROUP_OK;
}

static regroup_result move_link(struct transfer_links *links, struct transfer_link *link)
{
    regroup_result result = move_transfers(links, link);
    bool may_move_receipts = link->direction == TRANSFER_RECEIVE || link->polled->revents != POLLOUT;
    if (result == REGROUP_OK && link->receipts_due > 0 && may_move_receipts)
        result = move_receipts(links, link);
    if (!is_busy(link))
        LIST_REMOVE(link, busy);
    return result;
}

static short awaited_events(const struct transfer_link *link)
{
    bool is_sender = link->direction == TRANSFER_SEND;
    short events = 0;
    if (!STAILQ_EMPTY(&link->queue))
        events |= is_sender ? POLLOUT : POLLIN;
    if (link->receipts_due > 0)
        events |= is_sender ? POLLIN : POLLOUT;
    return events;
}

/* Sets *is_accepting if a receive waits for its sender to dial. */
static regroup_result wait_for_sockets(struct transfer_links *links, int wakeup_fd, bool *is_accepting)
{
    struct pollfd *fds = links->poll_fds;
    nfds_t count = 0;
    fds[count++] = (struct pollfd){.fd = wakeup_fd, .events = POLLIN};
    struct transfer_link *link;
    LIST_FOREACH (link, &links->busy, busy) {
        link->polled = NULL;
        if (link->fd >= 0) {
            link->polled = &fds[count++];
            *link->polled = (struct pollfd){.fd = link->fd, .events = awaited_events(link)};
        } else if (link->direction == TRANSFER_RECEIVE) {
            *is_accepting = true;
        }
    }
    if (*is_accepting)
        count += tcp_listener_poll_fds(&links->listener, fds + count);
    if (poll(fds, count, -1) < 0 && errno != EINTR)
        return regroup_fail(REGROUP_INTERRUPTED, "cannot wait for the transfers' links: %s", strerror(errno));
    return REGROUP_OK;
}

regroup_result transfer_links_turn(struct transfer_links *links, int wakeup_fd)
{
    links->has_moved = false;
    bool is_accepting = false;
    regroup_result result = wait_for_sockets(links, wakeup_fd, &is_accepting);
    if (result == REGROUP_OK && is_accepting)
        result = accept_all(links);

    struct transfer_link *next;
    for (struct transfer_link *link = LIST_FIRST(&links->busy); link && result == REGROUP_OK; link = next) {
        next = LIST_NEXT(link, busy); /* since a link that runs empty leaves the list */
        if (link->polled && link->polled->revents != 0)
            result = move_link(links, link);
    }
    return result;
}
