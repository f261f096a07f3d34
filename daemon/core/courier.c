#include "daemon/core/courier.h"

#include <stdlib.h>

#include "daemon/core/base.h"
#include "proto/envelope.h"

enum { LENGTH_BYTES_MAX = 5, PARTING_BYTES_MAX = 32 * BULK_BYTES_PER_TURN };

/* A packed ToAgent, after its length as a varint. */
struct bundle {
    size_t references, size;
    bool is_common; /* then the next four are set */
    LIST_ENTRY(bundle) entry;
    uint64_t group;
    uint32_t epoch;
    bool is_difference;
    uint8_t bytes[];
};

static struct bundle *pack(const Rg__ToAgent *message, size_t size)
{
    struct bundle *bundle = allocate(1, sizeof *bundle + LENGTH_BYTES_MAX + size);
    for (; size >= 0x80; size >>= 7)
        bundle->bytes[bundle->size++] = (uint8_t)(size | 0x80);
    bundle->bytes[bundle->size++] = (uint8_t)size;
    bundle->size += rg__to_agent__pack(message, bundle->bytes + bundle->size);
    return bundle;
}

static void release(struct bundle *bundle)
{
    if (!bundle || --bundle->references > 0)
        return;
    if (bundle->is_common)
        LIST_REMOVE(bundle, entry);
    free(bundle);
}

static struct bundle *find_common(const struct courier *courier, const Rg__View *view)
{
    struct bundle *bundle;
    LIST_FOREACH (bundle, &courier->common, entry)
        if (bundle->group == view->group && bundle->epoch == view->epoch &&
            bundle->is_difference == view->is_difference)
            break;
    return bundle;
}

static void remember(struct courier *courier, struct bundle *bundle, const Rg__View *view)
{
    release(courier->latest);
    courier->latest = bundle;
    bundle->references++;
    bundle->is_common = true;
    LIST_INSERT_HEAD(&courier->common, bundle, entry);
    bundle->group = view->group;
    bundle->epoch = view->epoch;
    bundle->is_difference = view->is_difference;
}

/* protobuf-c copies an unknown field as it is, and the receiver finds a known one. */
static void send_bundle(const struct courier *courier, void *link, struct bundle *bundle)
{
    ProtobufCMessageUnknownField field = {RG__PEER_MESSAGE__BODY_TO_AGENT,
                                          PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED, bundle->size, bundle->bytes};
    Rg__PeerMessage message = RG__PEER_MESSAGE__INIT;
    message.base.n_unknown_fields = 1;
    message.base.unknown_fields = &field;
    courier->send(link, &message);
}

/* Returns how many bytes that was. */
static size_t send_backlog(struct courier *courier, struct backlog *backlog)
{
    size_t size = 0;
    for (size_t i = 0; i < backlog->count; i++) {
        send_bundle(courier, backlog->link, backlog->bundles[i]);
        size += backlog->bundles[i]->size;
    }
    courier_drop(courier, backlog);
    return size;
}

static void enqueue(struct courier *courier, struct backlog *backlog, struct bundle *bundle, enum cargo cargo)
{
    backlog->has_last_view |= cargo == CARGO_LAST_VIEW;
    if (backlog->count == 0)
        TAILQ_INSERT_TAIL(&courier->waiting, backlog, entry);
    backlog->bundles[backlog->count++] = bundle;
    bundle->references++;
    if (backlog->count == BACKLOG_MAX)
        send_backlog(courier, backlog);
}

void courier_init(struct courier *courier, void (*send)(void *link, const Rg__PeerMessage *message))
{
    *courier = (struct courier){.send = send};
    TAILQ_INIT(&courier->waiting);
}

void courier_send(struct courier *courier, struct backlog *backlog, const Rg__ToAgent *message,
                  enum cargo cargo)
{
    bool is_common = cargo != CARGO_SINGLE;
    struct bundle *bundle = is_common ? find_common(courier, message->view) : NULL;
    if (bundle) {
        enqueue(courier, backlog, bundle, cargo);
        return;
    }
    size_t size = is_common || backlog->count > 0 ? rg__to_agent__get_packed_size(message) : 0;
    if (size < BULK_BYTES_MIN && backlog->count == 0) {
        courier->send(backlog->link, TO_PEER(TO_AGENT, to_agent, (Rg__ToAgent *)message));
        return;
    }
    bundle = pack(message, size);
    if (is_common && size >= BULK_BYTES_MIN)
        remember(courier, bundle, message->view);
    enqueue(courier, backlog, bundle, cargo);
}

bool courier_advance(struct courier *courier)
{
    for (size_t sent = 0; sent < BULK_BYTES_PER_TURN && !TAILQ_EMPTY(&courier->waiting);)
        sent += send_backlog(courier, TAILQ_FIRST(&courier->waiting));
    return !TAILQ_EMPTY(&courier->waiting);
}

void courier_drop(struct courier *courier, struct backlog *backlog)
{
    if (backlog->count > 0)
        TAILQ_REMOVE(&courier->waiting, backlog, entry);
    while (backlog->count > 0)
        release(backlog->bundles[--backlog->count]);
    backlog->has_last_view = false;
}

void courier_end_term(struct courier *courier)
{
    size_t sent = 0;
    for (struct backlog *backlog; (backlog = TAILQ_FIRST(&courier->waiting));) {
        if (backlog->has_last_view && sent < PARTING_BYTES_MAX)
            sent += send_backlog(courier, backlog);
        else
            courier_drop(courier, backlog);
    }
    release(courier->latest);
    courier->latest = NULL;
}
