/* Packed messages are counted by reference: each backlog that holds one has a reference, and so has the
 * fanout's latest_view. */
#include "daemon/core/node/view_fanout.h"

#include <assert.h>
#include <stdlib.h>

#include "daemon/core/base.h"
#include "proto/envelope.h"

enum { VARINT_BYTES_MAX = 5, END_OF_TERM_BYTES_MAX = 32 * FANOUT_BYTES_PER_TURN };

enum fanout_form { FORM_WHOLE, FORM_DIFFERENCE, FORM_COMPACT };

/* What determines the bytes of a shared view. */
struct fanout_key {
    uint64_t group;
    uint32_t epoch;
    enum fanout_form form;
};

struct fanout_packed {
    size_t references;

    bool is_shared_view; /* then it is among the shared views, and is found by its key */
    LIST_ENTRY(fanout_packed) link;
    struct fanout_key key;

    size_t size;
    uint8_t bytes[]; /* a ToAgent as the value of a protobuf field: its length as a varint, then itself */
};

/* Seven bits to a byte, the lowest first. The top bit says that another byte follows.
 * Returns their number. */
static size_t write_varint(size_t value, uint8_t *bytes)
{
    size_t used = 0;
    for (; value >= 0x80; value >>= 7)
        bytes[used++] = (uint8_t)(value | 0x80);
    bytes[used++] = (uint8_t)value;
    return used;
}

/* The result has no reference yet. */
static struct fanout_packed *pack(const Rg__ToAgent *message, size_t message_size)
{
    struct fanout_packed *packed = allocate(1, sizeof *packed + VARINT_BYTES_MAX + message_size);
    size_t length_size = write_varint(message_size, packed->bytes);
    packed->size = length_size + rg__to_agent__pack(message, packed->bytes + length_size);
    return packed;
}

static void drop_reference(struct fanout_packed *packed)
{
    assert(packed->references > 0);
    packed->references--;
    if (packed->references > 0)
        return;
    if (packed->is_shared_view)
        LIST_REMOVE(packed, link);
    free(packed);
}

static void forget_latest_view(struct view_fanout *fanout)
{
    if (fanout->latest_view)
        drop_reference(fanout->latest_view);
    fanout->latest_view = NULL;
}

static struct fanout_key key_of(const Rg__ToAgent *message)
{
    bool is_compact = message->body_case == RG__TO_AGENT__BODY_COMPACT_VIEW;
    assert(is_compact || message->body_case == RG__TO_AGENT__BODY_VIEW);
    const Rg__View *view = is_compact ? message->compact_view->view : message->view;
    struct fanout_key key = {.group = view->group, .epoch = view->epoch, .form = FORM_WHOLE};
    if (is_compact)
        key.form = FORM_COMPACT;
    else if (view->is_difference)
        key.form = FORM_DIFFERENCE;
    return key;
}

static struct fanout_packed *find_shared_view(const struct view_fanout *fanout, struct fanout_key key)
{
    struct fanout_packed *packed;
    LIST_FOREACH (packed, &fanout->shared_views, link)
        if (packed->key.group == key.group && packed->key.epoch == key.epoch && packed->key.form == key.form)
            return packed;
    return NULL;
}

static void add_shared_view(struct view_fanout *fanout, struct fanout_packed *packed, struct fanout_key key)
{
    forget_latest_view(fanout);
    fanout->latest_view = packed;
    packed->references++;

    packed->is_shared_view = true;
    packed->key = key;
    LIST_INSERT_HEAD(&fanout->shared_views, packed, link);
}

/* protobuf-c has no way to embed a message that is packed already, but it copies an unknown field as it is.
 * The receiver finds a known field under that number. */
static void send_packed(const struct view_fanout *fanout, void *io_link, struct fanout_packed *packed)
{
    ProtobufCMessageUnknownField field = {
        .tag = RG__PEER_MESSAGE__BODY_TO_AGENT,
        .wire_type = PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED,
        .len = packed->size,
        .data = packed->bytes,
    };
    Rg__PeerMessage message = RG__PEER_MESSAGE__INIT;
    message.base.n_unknown_fields = 1;
    message.base.unknown_fields = &field;
    fanout->send(io_link, &message);
}

/* Sends all of the backlog, and returns how many bytes that was. */
static size_t flush(struct view_fanout *fanout, struct fanout_backlog *backlog)
{
    size_t sent_bytes = 0;
    for (size_t i = 0; i < backlog->count; i++) {
        send_packed(fanout, backlog->io_link, backlog->messages[i]);
        sent_bytes += backlog->messages[i]->size;
    }
    view_fanout_drop(fanout, backlog);
    return sent_bytes;
}

static void enqueue(struct view_fanout *fanout, struct fanout_backlog *backlog, struct fanout_packed *packed,
                    enum fanout_kind kind)
{
    assert(backlog->count < FANOUT_BACKLOG_MAX);
    if (backlog->count == 0)
        TAILQ_INSERT_TAIL(&fanout->waiting, backlog, link);
    backlog->messages[backlog->count++] = packed;
    packed->references++;
    if (kind == FANOUT_LAST_VIEW)
        backlog->has_last_view = true;

    if (backlog->count == FANOUT_BACKLOG_MAX)
        flush(fanout, backlog);
}

void view_fanout_init(struct view_fanout *fanout, void (*send)(void *io_link, const Rg__PeerMessage *message))
{
    *fanout = (struct view_fanout){.send = send};
    TAILQ_INIT(&fanout->waiting);
}

/* The view in its shared form, or NULL if it is too small to need one. */
static struct fanout_packed *share_if_large(struct view_fanout *fanout, const Rg__ToAgent *message)
{
    struct fanout_packed *packed = find_shared_view(fanout, key_of(message));
    if (packed)
        return packed;

    size_t size = rg__to_agent__get_packed_size(message);
    if (size < FANOUT_LARGE_BYTES)
        return NULL;
    packed = pack(message, size);
    add_shared_view(fanout, packed, key_of(message));
    return packed;
}

void view_fanout_send(struct view_fanout *fanout, struct fanout_backlog *backlog, const Rg__ToAgent *message,
                      enum fanout_kind kind)
{
    struct fanout_packed *shared = NULL;
    if (kind != FANOUT_UNSHARED)
        shared = share_if_large(fanout, message);

    if (shared)
        enqueue(fanout, backlog, shared, kind);
    else if (backlog->count > 0) /* it must not overtake what is waiting */
        enqueue(fanout, backlog, pack(message, rg__to_agent__get_packed_size(message)), kind);
    else
        fanout->send(backlog->io_link, TO_PEER(TO_AGENT, to_agent, (Rg__ToAgent *)message));
}

bool view_fanout_advance(struct view_fanout *fanout)
{
    size_t sent_bytes = 0;
    while (sent_bytes < FANOUT_BYTES_PER_TURN && !TAILQ_EMPTY(&fanout->waiting))
        sent_bytes += flush(fanout, TAILQ_FIRST(&fanout->waiting));
    return !TAILQ_EMPTY(&fanout->waiting);
}

void view_fanout_drop(struct view_fanout *fanout, struct fanout_backlog *backlog)
{
    if (backlog->count == 0)
        return;
    TAILQ_REMOVE(&fanout->waiting, backlog, link);
    for (size_t i = 0; i < backlog->count; i++)
        drop_reference(backlog->messages[i]);
    backlog->count = 0;
    backlog->has_last_view = false;
}

void view_fanout_end_term(struct view_fanout *fanout)
{
    size_t sent_bytes = 0;
    while (!TAILQ_EMPTY(&fanout->waiting)) {
        struct fanout_backlog *backlog = TAILQ_FIRST(&fanout->waiting);
        if (backlog->has_last_view && sent_bytes < END_OF_TERM_BYTES_MAX)
            sent_bytes += flush(fanout, backlog);
        else
            view_fanout_drop(fanout, backlog);
    }
    forget_latest_view(fanout);
}
