/* Opens the daemon's parts, ties them to the core, and runs the event loop. The parts only hand their events
 * to the core. The core acts on them in before_sleep, once for each turn of the loop. */
#include "daemon/io/server.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/random.h>
#include <unistd.h>

#include <uv.h>

#include "daemon/core/node/node.h"
#include "daemon/core/reserve.h"
#include "daemon/io/client/closer.h"
#include "daemon/io/client/connection.h"
#include "daemon/io/client/listener.h"
#include "daemon/io/clock.h"
#include "daemon/io/descriptors.h"
#include "daemon/io/gpu_watch.h"
#include "daemon/io/http.h"
#include "daemon/io/log_sink.h"
#include "daemon/io/memory.h"
#include "daemon/io/peer/links.h"
#include "daemon/io/peer/prober.h"
#include "daemon/io/state_dir.h"
#include "daemon/io/systemd.h"

enum {
    NVML_PATIENCE = 10, /* in units of silence_timeout: a healthy NVML can take many seconds to start */
    HANDSHAKE_TIMEOUT_MS_MIN = 1000,
};

struct daemon_server {
    struct config *config;
    const struct config_source *source;
    Rg__DaemonSettings *in_effect; /* the config, as clients are told of it */

    uv_loop_t loop;
    uv_prepare_t prepare; /* runs before_sleep */
    uv_timer_t timer;     /* wakes the loop when the core or a throttled client is due */
    uint64_t timer_due_us;
    uv_signal_t sigterm, sigint, sighup;

    struct client_listener client_listener, admin_listener;
    bool has_client_listener, has_admin_listener;
    struct client_connections connections;
    struct disk *disk;        /* NULL on a daemon that can never be a voter */
    struct peer_links *links; /* NULL until there can be a peer, since setting up TLS takes 2 MiB */
    struct links_listener relay_listener; /* of the links between relays and their leaves */
    struct prober *prober;                /* NULL until the first probe */
    struct gpu_watch *gpu_watch;          /* NULL unless watch_gpus is set */
    struct http_server *http;             /* NULL unless metrics_listen is set */
    struct node *node;                    /* the core */
};

/* What the core asks of the system. */

static struct moment read_clock(void *context)
{
    return clock_now();
}

static void fill_random(void *context, void *bytes, size_t size)
{
    if (TEMP_FAILURE_RETRY(getrandom(bytes, size, 0)) != (ssize_t)size) {
        log_line(LOG_LEVEL_ERROR, "the kernel gives no random bytes: %m");
        abort();
    }
}

static void on_event(void *context, const Rg__Event *event)
{
    log_event(event);
}

static void on_notice(void *context, bool is_trouble, const char *text)
{
    log_line(is_trouble ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO, "%s", text);
}

static void halt(void *context, const char *why)
{
    log_line(LOG_LEVEL_ERROR, "%s", why);
    _exit(EXIT_FAILURE);
}

static void send_on_link(void *link, const Rg__PeerMessage *message)
{
    link_send(link, message);
}

static void close_link(void *link)
{
    link_close(link);
}

static struct link_counters read_link_counters(void *link)
{
    return link_read_counters(link);
}

static void on_probed(void *context, const Rg__Probe *answer)
{
    struct daemon_server *server = context;
    node_probed(server->node, answer);
}

static void probe(void *context, const char *own_host, const Rg__Probe *order, uint32_t timeout_ms)
{
    struct daemon_server *server = context;
    if (!server->prober)
        server->prober = prober_open(&server->loop, on_probed, server);
    prober_start(server->prober, own_host, order, timeout_ms);
}

/* The links' events, for the core. */

static void *on_link_opened(void *context, struct peer_link *link, const char *dialled, const char *own_host,
                            const char *peer_address)
{
    struct daemon_server *server = context;
    return node_link_opened(server->node, link, dialled, own_host, peer_address);
}

static void on_link_message(void *context, void *peer, const Rg__PeerMessage *message)
{
    struct daemon_server *server = context;
    node_link_received(server->node, peer, message);
}

static void on_link_closed(void *context, void *peer)
{
    struct daemon_server *server = context;
    node_link_closed(server->node, peer);
}

/* The tree of votes. Its orders come over a link, so the links exist. */

static void *on_relay_link_opened(void *context, struct peer_link *link, const char *dialled,
                                  const char *own_host, const char *peer_address)
{
    struct daemon_server *server = context;
    return relays_link_opened(node_relays(server->node), link, dialled);
}

static void on_relay_link_message(void *context, void *link, const Rg__PeerMessage *message)
{
    struct daemon_server *server = context;
    relays_link_received(node_relays(server->node), link, message);
}

static void on_relay_link_closed(void *context, void *link)
{
    struct daemon_server *server = context;
    relays_link_closed(node_relays(server->node), link);
}

static bool listen_as_relay(void *context, const char *own_host, char address[ADDRESS_BYTES_MAX + 1])
{
    struct daemon_server *server = context;
    return links_listen_as_relay(server->links, &server->relay_listener, own_host, address);
}

static void stop_listening_as_relay(void *context)
{
    struct daemon_server *server = context;
    links_stop_listening_as_relay(server->links);
}

static void dial_relay(void *context, const char *address)
{
    struct daemon_server *server = context;
    links_dial_relay(server->links, &server->relay_listener, address);
}

static struct agent_settings agent_settings_of(const struct daemon_server *server)
{
    const struct config *config = server->config;
    return (struct agent_settings){
        .node = config->node,
        .silence_timeout_ms = config->silence_timeout_ms,
        .restart_grace_ms = config->restart_grace_ms,
        .kill_excluded = config->kill_excluded,
        .stall_notice_ms = config->stall_notice_ms,
        .key_file = config->key_file,
        .labels = config->labels,
        .quarantine_after = config->quarantine_after,
        .quarantine_window_ms = config->quarantine_window_ms,
        .relay_from = config->relay_from,
        .in_effect = server->in_effect,
    };
}

static bool open_links(struct daemon_server *server, char *error)
{
    const struct config *config = server->config;
    struct agent_settings agent = agent_settings_of(server);
    /* A node must be able to dial again well within the time that it may be silent. */
    struct links_settings settings = {
        .listen = config->listen,
        .key_file = config->key_file,
        .handshake_timeout_ms = MAX(config->silence_timeout_ms / 2, HANDSHAKE_TIMEOUT_MS_MIN),
        .retry_ms_max = agent_heartbeat_ms(&agent),
    };
    struct links_listener listener = {
        .context = server,
        .opened = on_link_opened,
        .received = on_link_message,
        .closed = on_link_closed,
    };
    server->relay_listener = (struct links_listener){
        .context = server,
        .opened = on_relay_link_opened,
        .received = on_relay_link_message,
        .closed = on_relay_link_closed,
    };
    server->links = links_open(&server->loop, &settings, listener, error);
    return server->links != NULL;
}

static void dial(void *context, const struct voters *voters)
{
    struct daemon_server *server = context;
    char error[TEXT_BYTES_MAX];
    if (!server->links && voters->count > 0 && !open_links(server, error))
        halt(server, error);
    if (server->links)
        links_dial(server->links, voters);
}

static void on_gpu_failed(void *context, const char *gpu, const char *evidence, bool is_only_worn)
{
    struct daemon_server *server = context;
    struct agent *agent = node_agent(server->node);
    if (is_only_worn) {
        bool is_news = agent_gpu_wear(agent, gpu, evidence, clock_now());
        if (is_news)
            log_line(LOG_LEVEL_WARNING, "GPU %s takes no more members: %s", gpu, evidence);
    } else {
        bool is_news = agent_gpu_fault(agent, gpu, evidence, clock_now());
        if (is_news)
            log_line(LOG_LEVEL_WARNING, "GPU %s has failed: %s", gpu, evidence);
    }
}

/* Waking the loop is enough, since before_sleep runs before it sleeps again. */
static void on_timer(uv_timer_t *timer)
{
}

static void wake_at(struct daemon_server *server, uint64_t due_us)
{
    if (due_us == server->timer_due_us && uv_is_active((uv_handle_t *)&server->timer))
        return;
    server->timer_due_us = due_us;
    uv_update_time(&server->loop);
    uint64_t now_us = clock_now().us;
    uint64_t delay_ms = 0;
    if (due_us > now_us)
        delay_ms = (due_us - now_us + 999) / 1000;
    uv_timer_start(&server->timer, on_timer, delay_ms, 0);
}

/* Returns whether the core has been told of an end, on which it has yet to act. */
static bool close_what_has_ended(struct daemon_server *server)
{
    if (connections_close_ended(&server->connections))
        return true;
    return server->links && links_close_ended(server->links);
}

/* Closed connections, timers, Raft and the messages between this daemon's own parts are handled only here,
 * after all the events of a turn. So failures that arrive together share a view. */
static void before_sleep(uv_prepare_t *handle)
{
    struct daemon_server *server = handle->data;
    connections_resume(&server->connections);
    uint64_t core_due_us;
    do {
        core_due_us = node_settle(server->node);
        connections_shed(&server->connections);
    } while (close_what_has_ended(server));
    memory_review();
    closer_start_threads();
    uint64_t clients_due_us = connections_due_us(&server->connections);
    wake_at(server, MIN(core_due_us, clients_due_us));
}

static void on_client(void *context, int fd)
{
    struct daemon_server *server = context;
    connections_add(&server->connections, fd, false);
}

static void on_admin(void *context, int fd)
{
    struct daemon_server *server = context;
    connections_add(&server->connections, fd, true);
}

/* Closes whatever has been opened. The links go first and the core is not settled again, so that nobody
 * takes the members' closed connections for deaths: they wait for the next daemon. */
static void close_all(struct daemon_server *server)
{
    if (server->http)
        http_close(server->http);
    if (server->gpu_watch)
        gpu_watch_stop(server->gpu_watch);
    if (server->prober)
        prober_close(server->prober);
    if (server->links)
        links_close(server->links);
    connections_close_all(&server->connections);
    if (server->node)
        node_destroy(server->node);
    if (server->disk)
        state_dir_close(server->disk);
    if (server->has_admin_listener)
        listener_close(&server->admin_listener);
    if (server->has_client_listener)
        listener_close(&server->client_listener);
}

static void on_stop_signal(uv_signal_t *handle, int number)
{
    struct daemon_server *server = handle->data;
    log_line(LOG_LEVEL_INFO, "stopping on %s", number == SIGTERM ? "SIGTERM" : "SIGINT");
    systemd_stopping();
    uv_close((uv_handle_t *)&server->prepare, NULL);
    uv_close((uv_handle_t *)&server->timer, NULL);
    uv_close((uv_handle_t *)&server->sighup, NULL);
    uv_close((uv_handle_t *)&server->sigterm, NULL);
    uv_close((uv_handle_t *)&server->sigint, NULL);
    close_all(server);
}

/* The keys take effect as they are read, so they come last. Then a reload changes all or nothing. */
static bool reload_files(struct daemon_server *server, struct config *fresh, char error[CONFIG_ERROR_BYTES])
{
    if (!config_load(server->source, fresh, error))
        return false;
    return !server->links || links_reload_keys(server->links, server->config->key_file, error);
}

static void on_reload_signal(uv_signal_t *handle, int number)
{
    struct daemon_server *server = handle->data;
    struct config *config = server->config;
    struct config fresh;
    char error[CONFIG_ERROR_BYTES];
    if (!reload_files(server, &fresh, error)) {
        log_line(LOG_LEVEL_ERROR, "not reloaded, so the old settings stay in force: %s", error);
        return;
    }
    enum log_level old_level = config->log_level;
    struct config_changes changes = config_adopt(config, &fresh);
    message_free(server->in_effect);
    server->in_effect = config_describe(config, server->source);
    node_configure(server->node, agent_settings_of(server));
    /* The outcome is logged if either the old level or the new one shows it. */
    log_set_level(MAX(old_level, config->log_level));
    if (*changes.left)
        log_line(LOG_LEVEL_WARNING, "a restart is needed to change %s", changes.left);
    const char *with_keys = *config->key_file ? ", with the key file" : "";
    const char *changed = *changes.taken ? changes.taken : "no setting";
    log_line(LOG_LEVEL_INFO, "reloaded%s; changed: %s", with_keys, changed);
    log_set_level(config->log_level);
}

static void handle_signal(struct daemon_server *server, uv_signal_t *handle, int number,
                          uv_signal_cb on_signal)
{
    uv_signal_init(&server->loop, handle);
    handle->data = server;
    uv_signal_start(handle, on_signal, number);
}

static void start_handles(struct daemon_server *server)
{
    handle_signal(server, &server->sighup, SIGHUP, on_reload_signal);
    handle_signal(server, &server->sigterm, SIGTERM, on_stop_signal);
    handle_signal(server, &server->sigint, SIGINT, on_stop_signal);
    uv_timer_init(&server->loop, &server->timer);
    uv_prepare_init(&server->loop, &server->prepare);
    server->prepare.data = server;
    uv_prepare_start(&server->prepare, before_sleep);
}

static void announce(const struct config *config, int ready_fd)
{
    log_line(LOG_LEVEL_INFO, "version %s, node %s, listening on %s", REGROUP_VERSION, config->node,
             config->socket);
    if (ready_fd >= 0 && (write(ready_fd, "\n", 1) != 1 || close(ready_fd) != 0))
        log_line(LOG_LEVEL_WARNING, "cannot write to --ready-fd %d: %m", ready_fd);
}

/* Anyone who can reach the folder may use the clients' socket, and sees only their own groups. Logs a
 * failure. */
static bool open_sockets(struct daemon_server *server, const struct config *config)
{
    server->has_client_listener = listener_open(&server->client_listener, &server->loop, config->socket,
                                                LISTENER_CLIENTS, on_client, server);
    if (!server->has_client_listener)
        return false;
    char admin_path[PATH_MAX];
    channel_admin_path(config->socket, admin_path);
    server->has_admin_listener =
        listener_open(&server->admin_listener, &server->loop, admin_path, LISTENER_ADMIN, on_admin, server);
    return server->has_admin_listener;
}

static struct consensus *open_consensus(struct daemon_server *server, const struct config *config,
                                        const struct node_settings *node, char *error)
{
    /* With no peers, a machine's crash takes every member with it, so there is nothing to sync for. */
    bool must_sync = config->voters.count > 0;
    server->disk = state_dir_open(&server->loop, config->state_dir, must_sync, error);
    if (!server->disk)
        return NULL;
    struct consensus_settings settings = {
        .node = config->node,
        .initial_voters = node->voters,
        .election_timeout_ms = node_election_timeout_ms(&node->agent),
        .replace_after_ms = config->replace_voters_after_ms,
    };
    fill_random(NULL, &settings.seed, sizeof settings.seed);
    return consensus_open(&settings, server->disk, error);
}

static bool open_core(struct daemon_server *server, const struct config *config, char *error)
{
    struct node_settings settings = {.agent = agent_settings_of(server), .voters = config->voters};
    settings.replaces_voters = config->replace_voters_after_ms > 0;
    snprintf(settings.listens_at, sizeof settings.listens_at, "%s", config_voter_address(config));
    if (settings.voters.count == 0) { /* a daemon with no peers is its own only voter, with no address */
        memcpy(settings.voters.list[0].name, config->node, sizeof config->node);
        settings.voters.count = 1;
    }

    bool can_have_peers = config->voters.count > 0 || *config->listen || *config->key_file;
    if (can_have_peers && !open_links(server, error))
        return false;

    struct consensus *consensus = NULL;
    if (*config->state_dir) {
        consensus = open_consensus(server, config, &settings, error);
        if (!consensus)
            return false;
    }
    struct node_effects effects = {
        .clients = connection_effects(),
        .context = server,
        .now = read_clock,
        .random = fill_random,
        .dial = dial,
        .send = send_on_link,
        .close = close_link,
        .read_counters = read_link_counters,
        .probe = probe,
        .listen_as_relay = listen_as_relay,
        .stop_listening_as_relay = stop_listening_as_relay,
        .dial_relay = dial_relay,
        .event = on_event,
        .notice = on_notice,
        .halt = halt,
    };
    server->node = node_create(&settings, effects, consensus);
    connections_init(&server->connections, &server->loop, node_agent(server->node));
    return true;
}

/* Logs a failure, after which close_all must be called. */
static bool open_all(struct daemon_server *server)
{
    const struct config *config = server->config;
    if (!open_sockets(server, config))
        return false;
    char error[TEXT_BYTES_MAX];
    bool is_open = open_core(server, config, error);
    if (is_open && *config->metrics_listen) {
        server->http = http_open(&server->loop, config, server->node, error);
        is_open = server->http != NULL;
    }
    if (!is_open)
        log_line(LOG_LEVEL_ERROR, "%s", error);
    return is_open;
}

bool server_run(struct config *config, const struct config_source *source, int ready_fd)
{
    log_set_level(config->log_level);
    signal(SIGPIPE, SIG_IGN);
    descriptors_raise_limit();
    memory_open();
    struct daemon_server server = {.config = config, .source = source};
    int failure = uv_loop_init(&server.loop);
    if (failure) {
        log_line(LOG_LEVEL_ERROR, "cannot start the event loop: %s", uv_strerror(failure));
        return false;
    }
    server.in_effect = config_describe(config, source);
    bool started = open_all(&server);
    if (started) {
        start_handles(&server);
        announce(config, ready_fd);
        systemd_ready(&server.loop);
        if (config->watch_gpus)
            server.gpu_watch = gpu_watch_start(&server.loop, NVML_PATIENCE * config->silence_timeout_ms,
                                               on_gpu_failed, &server);
    } else {
        close_all(&server);
    }
    uv_run(&server.loop, UV_RUN_DEFAULT);
    uv_loop_close(&server.loop);
    message_free(server.in_effect);
    reserve_close();
    if (server.gpu_watch && !gpu_watch_free(server.gpu_watch)) {
        log_sink_flush();
        /* The thread may be in NVML, so exit is not safe. */
        _exit(EXIT_SUCCESS);
    }
    return started;
}
