/* The loop that sends and receives on non-blocking sockets. On the wire a message is the hello, if its link
 * is new; then the header, if it has one; and then the data. */
#include "client/backends/tcp/transfer.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

/* A message's parts share one system call, and so one packet if they are small. */
enum { PART_HELLO, PART_HEADER, PART_DATA, PARTS };

enum flow_direction { FLOW_OUTGOING, FLOW_INCOMING };

/* One direction of a transfer. Without a message it has nothing left to do from the start. */
struct tcp_flow {
    const struct tcp_message *message;
    enum tcp_link_kind link_kind;
    int *link;                     /* in the mesh; -1 until the link is made */
    struct iovec remaining[PARTS]; /* what has yet to be sent or received */
    struct tcp_hello hello;        /* only a sender has one: the listener reads the peer's */
    struct tcp_call header;
};

static bool is_finished(const struct tcp_flow *flow)
{
    for (int part = 0; part < PARTS; part++) {
        if (flow->remaining[part].iov_len > 0)
            return false;
    }
    return true;
}

static void advance(struct tcp_flow *flow, size_t bytes)
{
    for (int part = 0; part < PARTS; part++) {
        struct iovec *remaining = &flow->remaining[part];
        size_t taken = bytes < remaining->iov_len ? bytes : remaining->iov_len;
        if (taken == 0)
            continue; /* an empty part may have a NULL base */
        remaining->iov_base = (char *)remaining->iov_base + taken;
        remaining->iov_len -= taken;
        bytes -= taken;
    }
}

static int *find_link(struct tcp_mesh *mesh, enum tcp_link_kind kind, int peer, enum flow_direction direction)
{
    bool this_rank_dials;
    if (kind == TCP_LINK_TREE)
        this_rank_dials = peer < mesh->rank; /* a parent has a lower rank than its children */
    else
        this_rank_dials = direction == FLOW_OUTGOING;
    struct tcp_peer_links *links = tcp_mesh_links_to(mesh, peer);
    return this_rank_dials ? &links->dialed[kind] : &links->accepted[kind];
}

static void start_flow(struct tcp_mesh *mesh, enum tcp_link_kind kind, const struct tcp_message *message,
                       enum flow_direction direction, struct tcp_flow *flow)
{
    *flow = (struct tcp_flow){.message = message, .link_kind = kind};
    if (!message)
        return;
    flow->link = find_link(mesh, kind, message->peer, direction);
    flow->remaining[PART_DATA] = (struct iovec){.iov_base = (void *)message->data, .iov_len = message->bytes};
    if (message->call) {
        flow->header = *message->call;
        flow->remaining[PART_HEADER] =
            (struct iovec){.iov_base = &flow->header, .iov_len = sizeof flow->header};
    }
}

static regroup_result fail_link(const struct tcp_flow *flow, const char *cause)
{
    return regroup_fail(REGROUP_INTERRUPTED, "the link to rank %d failed: %s", flow->message->peer, cause);
}

/* After a send or a receive has returned -1. */
static regroup_result check_errno(const struct tcp_flow *flow)
{
    if (tcp_socket_not_ready())
        return REGROUP_OK;
    return fail_link(flow, strerror(errno));
}

static regroup_result dial(struct tcp_mesh *mesh, struct tcp_flow *out)
{
    *out->link = tcp_socket_dial(&mesh->addresses[out->message->peer]);
    if (*out->link < 0)
        return fail_link(out, strerror(errno));
    out->hello = mesh->hello;
    out->hello.link_kind = out->link_kind;
    out->remaining[PART_HELLO] = (struct iovec){.iov_base = &out->hello, .iov_len = sizeof out->hello};
    return REGROUP_OK;
}

static regroup_result send_some(struct tcp_mesh *mesh, struct tcp_flow *out)
{
    if (*out->link < 0) {
        regroup_result result = dial(mesh, out);
        if (result != REGROUP_OK)
            return result;
    }
    struct msghdr parts = {.msg_iov = out->remaining, .msg_iovlen = PARTS};
    ssize_t sent = sendmsg(*out->link, &parts, MSG_NOSIGNAL);
    if (sent < 0)
        return check_errno(out);
    advance(out, sent);
    return REGROUP_OK;
}

/* How much data may arrive now. In place, no byte may be overwritten before it has been sent. */
static size_t receivable_data_bytes(const struct tcp_flow *in, const struct tcp_flow *out)
{
    const struct iovec *unreceived = &in->remaining[PART_DATA];
    const struct iovec *unsent = &out->remaining[PART_DATA];
    bool both_have_data_left = unreceived->iov_len > 0 && unsent->iov_len > 0;
    if (!both_have_data_left || in->message->data != out->message->data)
        return unreceived->iov_len;
    size_t vacated = (char *)unsent->iov_base - (char *)unreceived->iov_base;
    return vacated < unreceived->iov_len ? vacated : unreceived->iov_len;
}

static bool awaits_header(const struct tcp_flow *in)
{
    return in->remaining[PART_HEADER].iov_len > 0;
}

static bool can_receive(const struct tcp_flow *in, const struct tcp_flow *out)
{
    return awaits_header(in) || receivable_data_bytes(in, out) > 0;
}

static regroup_result check_header(const struct tcp_mesh *mesh, const struct tcp_flow *in)
{
    regroup_result result = tcp_call_match(in->message->call, mesh->rank, &in->header, in->message->peer);
    /* Members that make different calls would do so again after a rebuild, so the group has to fail. */
    if (result != REGROUP_OK && !mesh->build)
        regroup_operation_mismatch(mesh->view, regroup_last_error());
    return result;
}

static regroup_result receive_some(struct tcp_mesh *mesh, struct tcp_flow *in, size_t data_bytes)
{
    regroup_result result = tcp_mesh_accept(mesh, in->link);
    if (result != REGROUP_OK || *in->link < 0)
        return result;

    /* The data is read together with its header, and so before the header is checked. That is harmless: no
     * more than the expected size is read, and the output of a call that fails is undefined. */
    bool awaited_header = awaits_header(in);
    struct iovec targets[] = {in->remaining[PART_HEADER],
                              {.iov_base = in->remaining[PART_DATA].iov_base, .iov_len = data_bytes}};
    struct msghdr parts = {.msg_iov = targets, .msg_iovlen = sizeof targets / sizeof *targets};
    ssize_t received = recvmsg(*in->link, &parts, 0);
    if (received < 0)
        return check_errno(in);
    if (received == 0)
        return fail_link(in, "the peer closed it");
    advance(in, received);

    if (awaited_header && !awaits_header(in))
        return check_header(mesh, in);
    return REGROUP_OK;
}

static regroup_result check_interruption(const struct tcp_mesh *mesh)
{
    if (!mesh->build)
        return regroup_operation_check(mesh->view);
    if (regroup_build_cancelled(mesh->build))
        return regroup_fail(REGROUP_INTERRUPTED, "the build was cancelled");
    return REGROUP_OK;
}

static int interruption_fd(const struct tcp_mesh *mesh)
{
    if (!mesh->build)
        return regroup_operation_fd(mesh->view);
    return mesh->build->cancel_fd;
}

static regroup_result wait_for_sockets(const struct tcp_mesh *mesh, const struct tcp_flow *out,
                                       const struct tcp_flow *in)
{
    /* The interruption, the outgoing link, and either the incoming link or the listener that it will come
     * from. */
    struct pollfd fds[2 + TCP_LISTENER_FDS_MAX];
    int count = 0;
    fds[count++] = (struct pollfd){.fd = interruption_fd(mesh), .events = POLLIN};
    if (!is_finished(out))
        fds[count++] = (struct pollfd){.fd = *out->link, .events = POLLOUT};
    if (can_receive(in, out)) {
        if (*in->link >= 0)
            fds[count++] = (struct pollfd){.fd = *in->link, .events = POLLIN};
        else
            count += tcp_listener_poll_fds(&mesh->listener, fds + count);
    }
    /* The timeout is for what only a check shows, such as a fence or the application's request to cancel. */
    int timeout_ms = mesh->build ? REGROUP_CANCEL_POLL_MS : regroup_operation_poll_ms(mesh->view);
    if (poll(fds, count, timeout_ms) < 0 && errno != EINTR)
        return regroup_fail(REGROUP_INTERRUPTED, "cannot wait for the links: %s", strerror(errno));
    return REGROUP_OK;
}

regroup_result tcp_transfer(struct tcp_mesh *mesh, enum tcp_link_kind kind,
                            const struct tcp_message *outgoing, const struct tcp_message *incoming)
{
    struct tcp_flow out;
    struct tcp_flow in;
    start_flow(mesh, kind, outgoing, FLOW_OUTGOING, &out);
    start_flow(mesh, kind, incoming, FLOW_INCOMING, &in);
    for (;;) {
        regroup_result result = check_interruption(mesh);
        if (result == REGROUP_OK && !is_finished(&out))
            result = send_some(mesh, &out);
        if (result == REGROUP_OK && can_receive(&in, &out))
            result = receive_some(mesh, &in, receivable_data_bytes(&in, &out));
        if (result != REGROUP_OK)
            return result;
        if (is_finished(&out) && is_finished(&in))
            return REGROUP_OK;

        result = wait_for_sockets(mesh, &out, &in);
        if (result != REGROUP_OK)
            return result;
    }
}
