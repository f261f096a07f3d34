/* What one connection and one user may hold of the daemon. */
#include <inttypes.h>
#include <stdio.h>

#include "daemon/core/reserve.h"
#include "daemon/io/client/internal.h"
#include "daemon/io/descriptors.h"
#include "daemon/io/log.h"

enum { BULKY_BYTES_MIN = 16 << 10, LOG_LINES_MAX = 100, LOG_PERIOD_MS = 10000 };

void bounds_count_buffers(struct connection *connection)
{
    size_t before = connection->buffered_bytes,
           now = connection->reader.capacity + connection->outbox.capacity;
    connection->account->buffered_bytes += now - before;
    connection->owner->bulky_count += now >= BULKY_BYTES_MIN;
    connection->owner->bulky_count -= before >= BULKY_BYTES_MIN;
    connection->buffered_bytes = now;
}

bool bounds_may_log(struct connections *connections)
{
    uint64_t now_ms = uv_now(connections->loop);
    if (now_ms >= connections->logged.until_ms) {
        connections->logged.until_ms = now_ms + LOG_PERIOD_MS;
        connections->logged.count = 0;
    }
    if (connections->logged.count++ == LOG_LINES_MAX)
        log_line(LOG_LEVEL_WARNING,
                 "too many clients are refused: logging no more of them for a few seconds");
    return connections->logged.count <= LOG_LINES_MAX;
}

void bounds_cut_off(struct connection *connection, const char *evidence)
{
    if (bounds_may_log(connection->owner))
        log_line(
            LOG_LEVEL_WARNING, "cut off process %" PRIu32 " of uid %" PRIu32 ", with %zu KiB in buffers: %s",
            connection->process.pid, connection->process.uid, connection->buffered_bytes >> 10, evidence);
    connection_end(connection, evidence);
    reserve_fill();
}

/* The user who holds the most comes first, so that many small hoards cannot cost another user a member. */
static bool holds_more(const struct connection *one, const struct connection *other)
{
    return one->account == other->account ? one->buffered_bytes > other->buffered_bytes
                                          : one->account->buffered_bytes > other->account->buffered_bytes;
}

/* Of one account, or with NULL of all the bulky ones. */
static struct connection *find_bulkiest(const struct connections *connections, const struct account *account)
{
    struct connection *connection, *bulkiest = NULL;
    LIST_FOREACH (connection, &connections->open, link)
        if ((account ? connection->account == account : connection->buffered_bytes >= BULKY_BYTES_MIN) &&
            (!bulkiest || holds_more(connection, bulkiest)))
            bulkiest = connection;
    return bulkiest;
}

void connections_shed(struct connections *connections)
{
    while (connections->bulky_count > 0 && memory_is_short()) {
        reserve_fill();
        if (memory_is_short())
            bounds_cut_off(find_bulkiest(connections, NULL), NO_MEMORY_EVIDENCE ", and it held the most");
    }
}

void bounds_check_buffers(struct connection *connection)
{
    bounds_count_buffers(connection);
    while (connection->account->buffered_bytes > BUFFERED_BYTES_PER_USER_MAX)
        bounds_cut_off(find_bulkiest(connection->owner, connection->account),
                       "its user's connections were at their limit of buffered bytes, and it held the most");
    connections_shed(connection->owner);
}

void bounds_check_descriptors(struct connection *connection, int newest)
{
    struct agent *agent = connection->owner->agent;
    const struct account *account = connection->account;
    size_t share = descriptors_limit() / 8 * 3;
    if (descriptor_is_in_margin(newest, connection->is_admin ? LEFT_BY_OPERATORS : LEFT_BY_CLIENTS)) {
        agent_turn_away(agent, connection->session, NO_DESCRIPTOR_TEXT);
    } else if (!connection->is_admin && account->connections + account->held_pages / 2 > share) {
        char why[TEXT_BYTES_MAX];
        snprintf(why, sizeof why,
                 "this user is at the limit of %zu connections, which the daemon's RLIMIT_NOFILE sets",
                 share);
        agent_turn_away(agent, connection->session, why);
    }
}
