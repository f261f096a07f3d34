/* The thread that owns the daemon's socket, the heartbeat and the liveness mutex. It never calls the backend
 * or the application, so neither can make a live member look dead. */
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/lib/clock.h"
#include "client/lib/group.h"
#include "proto/envelope.h"

/* The pause before a reconnect doubles from the first to the second. */
enum { RECONNECT_US_MIN = 5000, RECONNECT_US_MAX = 100000 };

/* How long a full socket is given to drain. */
enum { BACKLOG_PAUSE_US = 1000 };

/* Sending, on any thread. */

/* The link thread then finds the socket closed and tells the member, so an effect never calls back. */
void link_hang_up(void *context)
{
    regroup_group *group = context;
    shutdown(group->link.channel.fd, SHUT_RDWR);
}

static void send_or_hang_up(regroup_group *group, const Rg__ToDaemon *message, int descriptor)
{
    if (!channel_send(&group->link.channel, message, descriptor))
        link_hang_up(group);
}

void link_send_to_daemon(void *context, const Rg__ToDaemon *message)
{
    regroup_group *group = context;
    /* News of a local commit only makes the daemon read the page, as the unread messages before it will. */
    bool is_local_commit = message->body_case == RG__TO_DAEMON__BODY_PREPARED && message->prepared->is_local;
    if (is_local_commit && channel_is_backed_up(&group->link.channel))
        return;
    send_or_hang_up(group, message, -1);
}

/* It stops well short of a full socket, which leaves room for the messages that cannot wait. */
void link_flush_store(regroup_group *group)
{
    struct member *member = &group->member;
    while (member_store_has_backlog(member) && !channel_is_backed_up(&group->link.channel))
        member_store_send_next(member);
    poll_flag_set(&group->store_backlog, member_store_has_backlog(member));
}

/* Connecting. */

/* Makes a relative path absolute, unless that is too long for a socket's address. */
static void remember_path(regroup_group *group, const char *path)
{
    char *kept = group->link.socket_path;
    size_t address_bytes = sizeof((struct sockaddr_un *)0)->sun_path;
    if (*path != '/' && realpath(path, kept) && strlen(kept) < address_bytes)
        return;
    snprintf(kept, sizeof group->link.socket_path, "%s", path);
}

regroup_result link_open(regroup_group *group, const char *socket_path)
{
    const char *path = channel_path(socket_path);
    char error[TEXT_BYTES_MAX];
    if (!channel_open(&group->link.channel, path, error))
        return regroup_fail(REGROUP_UNAVAILABLE, "%s", error);
    remember_path(group, path);
    return REGROUP_OK;
}

/* Locked, so that no other message comes between the hello and the join. */
static void send_join(regroup_group *group)
{
    Rg__Join *join = (Rg__Join *)member_join(&group->member);
    send_or_hang_up(group, TO_DAEMON(JOIN, join, join), group->page_fd);
}

/* Returns whether it is connected again. */
static bool reconnect(regroup_group *group)
{
    struct channel fresh;
    char error[TEXT_BYTES_MAX];
    bool is_open = channel_open(&fresh, group->link.socket_path, error);
    group_lock(group);
    if (!is_open) {
        member_connection_lost(&group->member, error);
        group_unlock_quietly(group);
        return false;
    }
    /* The new socket takes the old one's number, which other threads and a forked child rely on. */
    bool is_connected = false;
    if (!member_is_out(&group->member))
        is_connected = dup3(fresh.fd, group->link.channel.fd, O_CLOEXEC) >= 0;
    if (is_connected) {
        frame_reader_free(&group->link.channel.reader);
        send_join(group);
    }
    group_unlock_quietly(group);
    channel_close(&fresh);
    return is_connected;
}

/* The thread. */

/* Returns false once the connection has ended. */
static bool receive_all(regroup_group *group)
{
    for (;;) {
        Rg__ToClient *message;
        char error[TEXT_BYTES_MAX];
        enum channel_status status = channel_receive(&group->link.channel, &message, error);
        if (status == CHANNEL_EMPTY)
            return true;
        group_lock(group);
        if (status == CHANNEL_MESSAGE)
            member_receive(&group->member, message);
        else
            member_connection_lost(&group->member, error);
        group_unlock(group);
        if (status == CHANNEL_BROKEN)
            return false;
    }
}

/* Ticks if that is due, and gives the time until the next tick. Returns false once the member is out. */
static bool tick_if_due(regroup_group *group, uint64_t *ticked_us, uint64_t *wait_us)
{
    group_lock(group);
    uint64_t now_us = monotonic_us();
    uint64_t interval_us = member_tick_ms(&group->member) * UINT64_C(1000);
    if (now_us - *ticked_us >= interval_us) {
        *ticked_us = now_us;
        member_tick(&group->member);
        group_announce(group);
        /* A daemon that stopped between its signal and its wake has left no sign of the sleepers. */
        futex_event_wake(&group->page->wakeup);
    }
    bool is_in = !member_is_out(&group->member);
    group_unlock_quietly(group);
    *wait_us = *ticked_us + interval_us - now_us;
    return is_in;
}

static void pause_for(uint64_t wait_us)
{
    struct timespec wait = timespec_of_us(wait_us);
    ppoll(NULL, 0, &wait, NULL);
}

static uint64_t shorter(uint64_t a_us, uint64_t b_us)
{
    return a_us < b_us ? a_us : b_us;
}

/* Sends the store's backlog meanwhile, and may end early. */
static bool await_input(regroup_group *group, uint64_t wait_us)
{
    group_lock(group);
    link_flush_store(group);
    bool has_backlog = group->store_backlog.is_raised;
    group_unlock_quietly(group);

    /* A negative descriptor is not polled. */
    struct pollfd fds[] = {{.fd = group->link.channel.fd, .events = POLLIN},
                           {.fd = has_backlog ? -1 : group->store_backlog.fd, .events = POLLIN}};
    struct timespec wait = timespec_of_us(has_backlog ? shorter(wait_us, BACKLOG_PAUSE_US) : wait_us);
    return ppoll(fds, sizeof fds / sizeof *fds, &wait, NULL) > 0 && fds[0].revents != 0;
}

static void serve(regroup_group *group)
{
    uint64_t ticked_us = monotonic_us();
    uint64_t retried_us = 0;
    uint64_t pause_us = RECONNECT_US_MIN;
    bool is_connected = true;
    uint64_t until_tick_us;
    while (tick_if_due(group, &ticked_us, &until_tick_us)) {
        if (!is_connected) {
            pause_for(shorter(pause_us, until_tick_us));
            is_connected = reconnect(group);
            retried_us = monotonic_us();
            pause_us = shorter(2 * pause_us, RECONNECT_US_MAX);
        } else if (await_input(group, until_tick_us)) {
            is_connected = receive_all(group);
            /* A connection that ends sooner than this was refused, and the pause goes on growing. */
            if (!is_connected && monotonic_us() - retried_us > RECONNECT_US_MAX)
                pause_us = RECONNECT_US_MIN;
        }
    }
}

static void *run(void *argument)
{
    regroup_group *group = argument;
    pthread_mutex_t *liveness_mutex = &group->page->liveness_mutex.mutex;
    pthread_mutex_lock(liveness_mutex);
    group_lock(group);
    send_join(group);
    group_unlock_quietly(group);
    serve(group);
    /* A member that gave up must not hold the rest until its application calls regroup_leave. */
    link_hang_up(group);
    pthread_mutex_unlock(liveness_mutex);
    return NULL;
}

int link_start_thread(regroup_group *group)
{
    int error = group_start_thread(group, &group->link.thread, run);
    group->link.is_started = error == 0;
    return error;
}
