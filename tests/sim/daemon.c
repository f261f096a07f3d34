/* A daemon's process around the real node: its start and crash, its disk and its clients. */
#include <stdio.h>

#include "tests/sim/ledger.h"

enum { CLIENT_UID = 1000, ADMIN_PID = 1 };

static struct moment read_clock(void *context)
{
    return (struct moment){.us = world.now_us, .wall_us = (int64_t)world.now_us};
}

static void fill_random(void *context, void *bytes, size_t size)
{
    uint8_t *out = bytes;
    for (size_t left = size; left > 0; left--)
        out[left - 1] = (uint8_t)random_bits();
}

/* The daemon's end of a client's connection. Its handle is the session. */

static struct sim_daemon *daemon_at(const struct wire_end *end)
{
    return (struct sim_daemon *)end->process;
}

static struct agent *agent_at(const struct wire_end *end)
{
    return node_agent(daemon_at(end)->node);
}

static struct worker *worker_behind(const struct wire_end *end)
{
    return (struct worker *)end->other->process;
}

static void client_opened(struct wire_end *end)
{
    bool is_admin = end->other->process == &sim.admin;
    struct client_credentials credentials = {.uid = CLIENT_UID, .pid = ADMIN_PID, .is_admin = is_admin};
    if (!is_admin)
        credentials.pid = FIRST_PID + worker_behind(end)->index;
    end->handle = agent_connect(agent_at(end), end, credentials, read_clock(NULL));
    daemon_wake(daemon_at(end));
}

static void client_received(struct wire_end *end, void *message)
{
    agent_from_client(agent_at(end), end->handle, message, read_clock(NULL));
    message_free(message);
    daemon_wake(daemon_at(end));
}

static void client_closed(struct wire_end *end)
{
    agent_disconnect(agent_at(end), end->handle, "its connection closed");
    daemon_wake(daemon_at(end));
}

struct wire_end daemon_client_end(struct sim_daemon *daemon)
{
    static const struct wire_end_type type = {
        .incoming = &rg__to_daemon__descriptor,
        .opened = client_opened,
        .received = client_received,
        .closed = client_closed,
    };
    static const int never = 0;
    return (struct wire_end){.type = &type, .process = &daemon->process, .blocks = &never, .latency_us = 50};
}

/* The node's effects. Its connections and its links are all ends. */

static void send_client(void *connection, const Rg__ToClient *message)
{
    wire_send(connection, &message->base);
}

static void ring(void *connection)
{
    worker_wake(worker_behind(connection));
}

static void send_peer(void *link, const Rg__PeerMessage *message)
{
    if (message->body_case == RG__PEER_MESSAGE__BODY_TO_AGENT) {
        if (message->to_agent->body_case == RG__TO_AGENT__BODY_FENCE)
            faults_cue(CUE_FENCE);
        if (message->to_agent->body_case == RG__TO_AGENT__BODY_QUIESCE)
            faults_cue(CUE_QUIESCE);
    }
    if (message->body_case == RG__PEER_MESSAGE__BODY_TO_COORDINATOR &&
        message->to_coordinator->body_case == RG__TO_COORDINATOR__BODY_RELAY_LOST)
        totals.lost_relays++;
    wire_send(link, &message->base);
}

static struct link_counters read_counters(void *link)
{
    const struct wire_end *end = link;
    return (struct link_counters){
        .sent = end->sent, .resent = end->resent, .is_blocked = *end->blocks || *end->other->blocks};
}

static struct page *map_page(void *connection, bool is_returning, const char **fault)
{
    return &worker_behind(connection)->page;
}

static void close_end(void *end)
{
    wire_close(end);
}

static void kill_process(void *connection)
{
    struct worker *worker = worker_behind(connection);
    REQUIRE(!ledger_is_survivor(worker), "%s was killed, and it is still a member", worker->process.name);
    worker_kill(worker);
}

static bool process_may_exist(uint32_t pid)
{
    return sim.workers[pid - FIRST_PID].is_alive;
}

static char process_state(uint32_t pid)
{
    return 'R';
}

static void on_event(void *context, const Rg__Event *event)
{
}

static void on_notice(void *context, bool is_trouble, const char *text)
{
    TRACE("%s logs: %s", ((struct sim_daemon *)context)->process.name, text);
}

/* The daemon's event loop and its disk, as timers. */

static void settle(void *context)
{
    struct sim_daemon *daemon = context;
    if (!daemon->node || daemon->process.pauses)
        return;
    uint64_t due_us = node_settle(daemon->node);
    uint64_t delay_us = 1; /* so that the clock moves on, even if the node always has more to do */
    if (due_us > world.now_us)
        delay_us = due_us - world.now_us;
    timer_within(&daemon->settle, delay_us);

    bool is_writing = daemon->disk_write.place != 0;
    if (daemon->disk && memory_disk_pending(daemon->disk) && !is_writing)
        timer_within(&daemon->disk_write, random_between(1, 2 * sim.setup.disk_us));
}

static void end_disk_write(void *context)
{
    struct sim_daemon *daemon = context;
    if (daemon->disk_stalls)
        return;
    daemon->disk->full = daemon->disk_fills > 0;
    memory_disk_finish(daemon->disk);
    daemon_wake(daemon);
}

/* The delay lets several events share one turn of the loop. */
void daemon_wake(struct sim_daemon *daemon)
{
    timer_within(&daemon->settle, random_between(0, 30));
}

void daemon_init(struct sim_daemon *daemon, int index)
{
    daemon->index = index;
    snprintf(daemon->process.name, sizeof daemon->process.name, "%c", 'a' + index);
    daemon->disk = NULL;
    if (index < sim.setup.voters || sim.setup.replace_after_ms)
        daemon->disk = memory_disk_create(false);
    daemon->settle = (struct timer){.fire = settle, .context = daemon};
    daemon->disk_write = (struct timer){.fire = end_disk_write, .context = daemon};
    daemon->probe.timer = (struct timer){.fire = probes_finish, .context = daemon};
    daemon->dial = (struct timer){.fire = network_redial, .context = daemon};
}

struct voter daemon_as_voter(const struct sim_daemon *daemon)
{
    struct voter voter = {0};
    snprintf(voter.name, sizeof voter.name, "%s", daemon->process.name);
    snprintf(voter.address, sizeof voter.address, "%s:1", daemon->process.name);
    return voter;
}

static struct voters first_voters(void)
{
    struct voters voters = {.count = (size_t)sim.setup.voters};
    for (size_t i = 0; i < voters.count; i++)
        voters.list[i] = daemon_as_voter(&sim.daemons[i]);
    return voters;
}

static struct consensus *open_consensus(struct sim_daemon *daemon, const struct node_settings *node)
{
    struct consensus_settings settings = {
        .node = daemon->process.name,
        .initial_voters = node->voters,
        .election_timeout_ms = node_election_timeout_ms(&node->agent),
        .snapshot_entries = sim.setup.snapshot_entries,
        .replace_after_ms = sim.setup.replace_after_ms,
        .seed = random_bits(),
    };
    char error[TEXT_BYTES_MAX];
    struct consensus *consensus = consensus_open(&settings, &daemon->disk->base, error);
    REQUIRE(consensus, "%s cannot start: %s", daemon->process.name, error);
    if (!consensus)
        return NULL;
    return witness_wrap(consensus, daemon);
}

void daemon_start(struct sim_daemon *daemon)
{
    TRACE("%s starts", daemon->process.name);
    struct node_settings settings = {
        .agent = {.node = daemon->process.name,
                  .silence_timeout_ms = SILENCE_MS,
                  .restart_grace_ms = RESTART_GRACE_MS,
                  .kill_excluded = sim.setup.kill_excluded,
                  .stall_notice_ms = SILENCE_MS,
                  .quarantine_after = 3,
                  .quarantine_window_ms = 86400000},
        .voters = first_voters(),
        .replaces_voters = sim.setup.replace_after_ms > 0,
    };
    if (!(sim.setup.older_daemons >> daemon->index & 1))
        settings.agent.relay_from = sim.setup.relay_from;
    if (daemon->disk)
        snprintf(settings.listens_at, sizeof settings.listens_at, "%s", daemon_as_voter(daemon).address);
    struct node_effects effects = {
        .clients = {.send_client = send_client,
                    .wake_member = ring,
                    .map_page = map_page,
                    .hang_up = close_end,
                    .kill_process = kill_process,
                    .process_may_exist = process_may_exist,
                    .process_state = process_state},
        .context = daemon,
        .now = read_clock,
        .random = fill_random,
        .dial = network_dial,
        .send = send_peer,
        .close = close_end,
        .read_counters = read_counters,
        .probe = probes_start,
        .listen_as_relay = relay_links_listen,
        .stop_listening_as_relay = relay_links_stop_listening,
        .dial_relay = relay_links_dial,
        .event = on_event,
        .notice = on_notice,
    };
    daemon->process.host_is_off = false;
    struct consensus *consensus = NULL;
    if (daemon->disk)
        consensus = open_consensus(daemon, &settings);
    daemon->consensus = consensus;
    daemon->node = node_create(&settings, effects, consensus);
    daemon_wake(daemon);
    wires_wake();
}

void daemon_crash(struct sim_daemon *daemon)
{
    if (!daemon->node)
        return;
    wires_drop(&daemon->process);
    node_destroy(daemon->node);
    daemon->node = NULL;
    daemon->leads = false;
    daemon->tree.listens = false;
    timer_stop(&daemon->disk_write);
    probes_drop(daemon);
    if (daemon->disk)
        memory_disk_crash(daemon->disk, random_bits());
}
