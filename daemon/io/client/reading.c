/* Brings a client's messages to the agent, at the client's pace. */
#include "daemon/core/reserve.h"
#include "daemon/io/client/intake.h"
#include "daemon/io/client/internal.h"
#include "daemon/io/clock.h"

enum { RESUMING_US_MAX = 1000 }; /* for each turn of the loop */

void reading_unpause(struct connection *connection)
{
    if (connection->is_paused)
        TAILQ_REMOVE(&connection->owner->paused, connection, pause_link);
    connection->is_paused = false;
}

/* Returns whether there was one. */
static bool deliver_message(struct connection *connection, bool is_first, struct moment now)
{
    struct agent *agent = connection->owner->agent;
    ProtobufCMessage *message;
    enum frame_status status = frame_reader_next_with(&connection->reader, &unfailing_allocator, &message);
    if (status == FRAME_READY) {
        pace_charge(&connection->pace, (Rg__ToDaemon *)message, is_first, now.us);
        agent_from_client(agent, connection->session, (Rg__ToDaemon *)message, now);
        message_free(message);
    } else if (status != FRAME_INCOMPLETE) {
        char fault[TEXT_BYTES_MAX];
        frame_reader_explain(&connection->reader, fault, sizeof fault);
        agent_client_fault(agent, connection->session, fault);
    }
    return status == FRAME_READY;
}

static bool must_wait(const struct connection *connection, struct moment now)
{
    return !connection->is_gone && connection->pace.paid_until_us > now.us;
}

/* All that have been read, or as many as its pace allows. */
static void deliver_messages(struct connection *connection)
{
    struct moment now = clock_now();
    bool is_first = !connection->is_paused;
    reading_unpause(connection);
    for (; !connection->ending && !must_wait(connection, now); is_first = false)
        if (!deliver_message(connection, is_first, now))
            break;
    if (!connection->ending && must_wait(connection, now)) {
        connection->is_paused = true;
        TAILQ_INSERT_TAIL(&connection->owner->paused, connection, pause_link);
    }
    connection_update_poll(connection);
}

void reading_stop_pacing(struct connection *connection)
{
    connection->is_gone = true;
    if (connection->is_paused)
        deliver_messages(connection);
}

/* Each that is served goes to the back, so all get their turn. */
void connections_resume(struct connections *connections)
{
    if (TAILQ_EMPTY(&connections->paused))
        return;
    uint64_t began_us = clock_now().us;
    while (!TAILQ_EMPTY(&connections->paused) && connections_due_us(connections) <= began_us &&
           clock_now().us - began_us < RESUMING_US_MAX)
        deliver_messages(TAILQ_FIRST(&connections->paused));
}

uint64_t connections_due_us(const struct connections *connections)
{
    const struct connection *first = TAILQ_FIRST(&connections->paused);
    return first ? first->pace.paid_until_us : UINT64_MAX;
}

static void take_bytes(struct connection *connection, struct intake intake)
{
    if (intake.page_fd >= 0) {
        connection_close_page_fd(connection);
        connection->page_fd = intake.page_fd;
        connection->account->held_pages++;
    }
    frame_reader_filled(&connection->reader, intake.size);
    deliver_messages(connection);
    if (intake.page_fd >= 0 && connection->page_fd >= 0)
        bounds_check_descriptors(connection, connection->page_fd);
    bounds_check_buffers(connection);
}

static void take_end(struct connection *connection)
{
    bool died = connection->page_watch && page_owner_died(page_watch_page(connection->page_watch));
    connection_end(connection, died ? DEATH_BY_FUTEX : "its connection closed without regroup_leave");
}

void reading_take_once(struct connection *connection)
{
    if (connection->ending || connection->is_paused)
        return;
    size_t room;
    uint8_t *space;
    while (!(space = frame_reader_space(&connection->reader, &room)) && reserve_lend())
        continue;
    if (!space) {
        bounds_cut_off(connection, NO_MEMORY_EVIDENCE);
        return;
    }
    struct intake intake = intake_read(connection->fd, space, room);
    if (intake.outcome == INTAKE_BYTES)
        take_bytes(connection, intake);
    else if (intake.outcome == INTAKE_END)
        take_end(connection);
    else if (intake.outcome == INTAKE_NOT_A_PAGE)
        agent_client_fault(connection->owner->agent, connection->session, PAGE_FILE_RULE ", and come alone");
    else if (intake.outcome == INTAKE_NO_DESCRIPTOR)
        agent_turn_away(connection->owner->agent, connection->session, NO_DESCRIPTOR_TEXT);
}
