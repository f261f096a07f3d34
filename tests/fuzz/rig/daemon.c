/* The rig's daemons. Each is a real node, with stand-ins for what surrounds one in regroupd. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/node/internal.h"
#include "daemon/core/state/snapshot.h"
#include "proto/text.h"
#include "tests/fuzz/rig/rig.h"

enum { SNAPSHOT_ENTRIES = 8, GRACE_MS = 1500, STALL_NOTICE_MS = 500, PAUSE_US = 11000000 };

static struct moment read_clock(void *context)
{
    return rig.now;
}

/* A count, so that a run can be repeated and its ids are easy to come upon. */
static void fill_random(void *context, void *bytes, size_t size)
{
    rig.random += 2;
    size_t copied = size < sizeof rig.random ? size : sizeof rig.random;
    memset(bytes, 0, size);
    memcpy(bytes, &rig.random, copied);
}

static void dial(void *context, const struct voters *voters)
{
    REQUIRE(voters->count <= VOTERS_MAX);
    ((struct rig_daemon *)context)->dialled = *voters;
}

static void log_text(const struct rig_daemon *daemon, const char *text)
{
    REQUIRE(strlen(text) > 0);
    if (getenv("FUZZ_TRACE"))
        fprintf(stderr, "%s at beat %zu: %s\n", daemon->name, rig.beats, text);
}

static struct link_counters read_counters(void *link)
{
    return (struct link_counters){0};
}

static void probe(void *context, const char *own_host, const Rg__Probe *order, uint32_t timeout_ms)
{
}

static void on_event(void *context, const Rg__Event *event)
{
    log_text(context, event_kind_name(event->kind));
    if (*event->detail)
        log_text(context, event->detail);
}

static void on_notice(void *context, bool is_trouble, const char *text)
{
    log_text(context, text);
}

/* Only stored bytes and other voters can make a daemon stop. */
static void on_halt(void *context, const char *why)
{
    log_text(context, why);
    REQUIRE(target_verb(TO_PEER) || target_verb(ADD_RECORD));
    ((struct rig_daemon *)context)->has_halted = true;
}

static struct voters first_voters(void)
{
    if (rig.topology == LONE_VOTER)
        return (struct voters){.count = 1, .list = {{.name = "a"}}};
    if (rig.topology == VOTER_AND_PLAIN_NODE)
        return (struct voters){.count = 1, .list = {{"a", "a:1"}}};
    return (struct voters){.count = 3, .list = {{"a", "a:1"}, {"b", "b:1"}, {"c", "c:1"}}};
}

void daemon_start(struct rig_daemon *daemon)
{
    struct node_settings settings = {
        .agent = {.node = daemon->name,
                  .silence_timeout_ms = SILENCE_MS,
                  .restart_grace_ms = GRACE_MS,
                  .kill_excluded = true,
                  .stall_notice_ms = STALL_NOTICE_MS},
        .voters = first_voters(),
    };
    struct consensus *consensus = NULL;
    if (daemon->disk) {
        char error[TEXT_BYTES_MAX] = "";
        struct consensus_settings own = {
            .node = daemon->name,
            .initial_voters = settings.voters,
            .election_timeout_ms = node_election_timeout_ms(&settings.agent),
            .snapshot_entries = SNAPSHOT_ENTRIES,
        };
        fill_random(NULL, &own.seed, sizeof own.seed);
        consensus = consensus_open(&own, &daemon->disk->base, error);
        if (!consensus) {
            on_halt(daemon, error);
            return;
        }
    }
    struct node_effects effects = {.clients = client_effects,
                                   .context = daemon,
                                   .now = read_clock,
                                   .random = fill_random,
                                   .dial = dial,
                                   .send = link_carry,
                                   .close = link_ask_to_close,
                                   .read_counters = read_counters,
                                   .probe = probe,
                                   .event = on_event,
                                   .notice = on_notice,
                                   .halt = on_halt};
    daemon->node = node_create(&settings, effects, consensus);
    daemon->has_halted = false;
    daemon->is_stopped = false;
    for (struct rig_client *client = rig.clients; client < CLIENTS_END; client++)
        if (client->daemon == daemon && client->group && !client->is_frozen)
            client_connect(client);
}

/* Whatever state the input has led to, a snapshot must bring it back. */
static void check_snapshot(const struct replicated_state *state)
{
    size_t size, second_size;
    uint8_t *bytes = state_snapshot(state, &size);
    struct replicated_state copy = {0};
    REQUIRE(state_restore(&copy, bytes, size) == RESTORED);
    uint8_t *second = state_snapshot(&copy, &second_size);
    REQUIRE(size == second_size && memcmp(bytes, second, size) == 0);
    state_free(&copy);
    free(second);
    free(bytes);
}

/* As a crash: nobody hears what the node says while it is taken apart. */
void daemon_stop(struct rig_daemon *daemon)
{
    if (!daemon->node)
        return;
    check_snapshot(&daemon->node->state);
    /* Likewise the metrics must be writable in any state. */
    free(node_metrics(daemon->node, true));
    for (size_t other = 0; other < rig.daemon_count; other++) {
        link_close(&rig.links[daemon - rig.daemons][other]);
        link_close(&rig.links[other][daemon - rig.daemons]);
    }
    for (struct rig_client *client = rig.clients; client < CLIENTS_END; client++)
        if (client->daemon == daemon)
            client_disconnect(client);
    node_destroy(daemon->node);
    daemon->node = NULL;
    daemon->dialled.count = 0;
    if (daemon->disk)
        memory_disk_crash(daemon->disk, rig.beats);
}

void daemon_set_up(struct rig_daemon *daemon)
{
    size_t index = daemon - rig.daemons;
    daemon->name[0] = (char)('a' + index);
    if (index < first_voters().count || rig.topology == THREE_VOTERS_AND_FUTURE_VOTER)
        daemon->disk = memory_disk_create(true);
    daemon_start(daemon);
}

void daemon_tear_down(struct rig_daemon *daemon)
{
    daemon_stop(daemon);
    if (daemon->disk)
        memory_disk_destroy(daemon->disk);
}

void daemon_settle(struct rig_daemon *daemon)
{
    if (!daemon->node || daemon->is_stopped)
        return;
    node_settle(daemon->node);
    stored_note(daemon);
    if (daemon->has_halted)
        daemon_stop(daemon);
}

static void restart(struct rig_daemon *daemon, bool wipes)
{
    daemon_stop(daemon);
    if (wipes && daemon->disk)
        memory_disk_wipe(daemon->disk);
    daemon_start(daemon);
}

void daemon_suffer(struct rig_daemon *daemon, enum mishap mishap)
{
    bool has_bystanders = rig.clients[CLIENTS].daemon != NULL;
    switch (mishap) {
    case RESTART:
        restart(daemon, false);
        break;
    case WIPE: /* the bystanders' group must survive, and would be lost with the log */
        if (!has_bystanders)
            restart(daemon, true);
        break;
    case SLOW_OR_QUICK_DISK:
        if (daemon->disk)
            daemon->disk->at_once = !daemon->disk->at_once;
        break;
    case FULL_OR_FREE_DISK:
        if (daemon->disk)
            daemon->disk->full = !daemon->disk->full;
        break;
    case GPU_FAULT:
        if (daemon->node)
            agent_gpu_fault(node_agent(daemon->node), GPU, "Xid 79", rig.now);
        break;
    case LONG_PAUSE:
        rig.now.us += PAUSE_US;
        break;
    case STOP_OR_GO:
        daemon->is_stopped = !daemon->is_stopped;
        break;
    default:
        break;
    }
}
