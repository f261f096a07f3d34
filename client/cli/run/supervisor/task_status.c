/* Polls the list of nodes, and writes and reads the tasks' outcomes in the reasons of their drains. */
#include "client/cli/run/supervisor/task_status.h"

#include <assert.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/clock.h"
#include "client/cli/errors.h"
#include "client/cli/exit_code.h"
#include "client/cli/input.h"
#include "client/cli/run/config/own_host.h"
#include "client/cli/run/config/task_map.h"
#include "client/cli/run/core/job_outcome.h"
#include "client/cli/run/core/restart.h"
#include "proto/text.h"
#include "proto/transitions.h"

/* A reason is an optional INFORMED_PREFIX, and then SUCCESS_TEXT or FAILURE_PREFIX with "CODE: why". Users
 * see it in 'regroup nodes'. */
#define INFORMED_PREFIX "the job is over, and "
#define SUCCESS_TEXT "its task has ended"
#define FAILURE_PREFIX "its task has failed with code "
#define EVICTION_TEXT "its pod has to go"

enum { PAUSE_MS = 50, PAUSE_MS_PER_TASK = 2, PUBLISH_TIMEOUT_MS = 2000, NAMES_SHOWN_MAX = 4 };

/* What one task has published. */
struct task_publication {
    enum task_stage stage;
    int code;           /* CODE_OK while it runs */
    const char *reason; /* for any other code; it points into the answer */
};

void task_status_init(struct task_status *status, const struct run_job *job)
{
    *status = (struct task_status){.job = job, .querier = {.channel.fd = -1, .path = job->launch->socket}};
    status->is_away = allocated(calloc(job->roster.seat_count, sizeof *status->is_away));
}

void task_status_free(struct task_status *status)
{
    free(status->is_away);
}

void task_status_start_again(struct task_status *status)
{
    status->result = TASK_QUERY_NONE;
    status->failure = OUTCOME_OK;
    status->gone_reason = NO_TEXT;
    status->gone_by_failure = false;
}

void task_status_follow_roster(struct task_status *status)
{
    const struct task_roster *roster = &status->job->roster;
    if (status->returns != roster->returns)
        memset(status->is_away, 0, roster->seat_count * sizeof *status->is_away);
    status->returns = roster->returns;
}

void task_status_close(struct task_status *status)
{
    querier_close(&status->querier);
}

int64_t task_status_pause_ms(const struct run_config *config)
{
    return PAUSE_MS + (int64_t)PAUSE_MS_PER_TASK * config->task_map.tasks;
}

static void end_query(struct task_status *status, enum task_query_result result)
{
    status->result = result;
    status->is_asking = false;
    status->due_ms = clock_now_ms() + task_status_pause_ms(status->job->launch);
    if (result == TASK_QUERY_FAILED)
        querier_close(&status->querier);
}

static void begin_query(struct task_status *status)
{
    struct querier *querier = &status->querier;
    bool is_connected = querier->channel.fd >= 0 || querier_reopen(querier);
    if (!is_connected || !query_nodes_start(querier)) {
        end_query(status, TASK_QUERY_FAILED);
        return;
    }
    status->is_asking = true;
    status->due_ms = clock_now_ms() + ANSWER_TIMEOUT_MS;
}

int64_t task_status_tick(struct task_status *status)
{
    if (clock_now_ms() < status->due_ms)
        return status->due_ms;
    if (status->is_asking)
        end_query(status, TASK_QUERY_FAILED);
    else
        begin_query(status);
    return status->due_ms;
}

int task_status_fd(const struct task_status *status)
{
    return status->is_asking ? status->querier.channel.fd : -1;
}

enum task_query_result task_status_take_result(struct task_status *status)
{
    enum task_query_result result = status->result;
    status->result = TASK_QUERY_NONE;
    return result;
}

bool task_status_misses_a_task(const struct task_status *status)
{
    for (uint32_t seat = 0; seat < status->job->roster.seat_count; seat++)
        if (status->is_away[seat] && roster_is_present(&status->job->roster, seat))
            return true;
    return false;
}

static int compare_with_node(const void *name, const void *node)
{
    return strcmp(name, (*(Rg__NodeStatus *const *)node)->name);
}

/* The daemon lists the nodes by name. NULL if the task's is not among them. */
static const Rg__NodeStatus *find_node(const Rg__Nodes *nodes, const struct task_map *map,
                                       struct task_id task)
{
    struct task_node_name name = task_map_node_name(map, task);
    Rg__NodeStatus *const *found =
        bsearch(name.text, nodes->nodes, nodes->n_nodes, sizeof(Rg__NodeStatus *), compare_with_node);
    return found ? *found : NULL;
}

static struct fixed_text describe_missing(const struct task_map *map, const Rg__Nodes *nodes)
{
    struct fixed_text names = NO_TEXT;
    uint32_t count = 0;
    for (uint32_t host = 0; host < map->hosts.count; host++) {
        for (uint32_t local = 0; local < map->host_tasks[host]; local++) {
            struct task_id task = {.host = host, .local = local};
            if (find_node(nodes, map, task))
                continue;
            count++;
            if (count <= NAMES_SHOWN_MAX)
                text_add_to_list(&names, task_map_node_name(map, task).text);
        }
    }
    if (count > NAMES_SHOWN_MAX)
        return text_format("%s and %u more", names.text, count - NAMES_SHOWN_MAX);
    return names;
}

static struct task_publication read_publication(const Rg__NodeStatus *node)
{
    struct task_publication published = {.stage = TASK_RUNNING, .code = CODE_OK, .reason = ""};
    if (!node || !node->drain)
        return published;
    const char *at = node->drain->reason;
    enum task_stage stage = skip_prefix(&at, INFORMED_PREFIX) ? TASK_INFORMED : TASK_ENDED;
    if (skip_prefix(&at, FAILURE_PREFIX)) {
        char *end;
        published.stage = stage;
        published.code = (int)strtol(at, &end, 10);
        published.reason = end + strspn(end, ": ");
    } else if (strcmp(at, SUCCESS_TEXT) == 0) {
        published.stage = stage;
    }
    /* Any other drain is the user's own. */
    return published;
}

/* For a task that has ended, or was lost before it could say so. The first failure counts. */
static void note_failure(struct task_status *status, const char *node, struct task_publication published)
{
    if (status->failure.code != CODE_OK)
        return;
    if (published.stage == TASK_RUNNING) {
        if (job_is_failed_by_task(status->job, node, CODE_NO_DAEMON))
            status->failure =
                make_outcome(CODE_FAILED, text_format("%s was lost before its members had finished", node));
    } else if (job_is_failed_by_task(status->job, node, published.code)) {
        bool was_stopped = published.code > CODE_SIGNAL_BASE;
        int code = was_stopped ? published.code : CODE_FAILED;
        status->failure = make_outcome(code, text_format("on %s: %s", node, published.reason));
    }
}

/* Likewise. A failure explains more than another task's end, which may only follow from it. */
static void note_gone_reason(struct task_status *status, const char *node, struct task_publication published)
{
    if (published.code != CODE_OK && !status->gone_by_failure) {
        status->gone_reason = text_format("%s gave up: %s", node, published.reason);
        status->gone_by_failure = true;
    } else if (!*status->gone_reason.text) {
        const char *how = published.stage == TASK_RUNNING ? "was lost" : "ended";
        status->gone_reason = text_format("%s %s before the group formed", node, how);
    }
}

static void note_node(struct task_status *status, uint32_t seat, const Rg__NodeStatus *node)
{
    struct task_publication published = read_publication(node);
    bool is_lost = node->state == RG__NODE_STATUS__STATE__LOST;
    bool is_own = seat == status->job->roster.own_seat;
    bool is_late = !is_own && restart_task_is_late(status->job, node->name);
    status->voters += node->voter && node->state == RG__NODE_STATUS__STATE__UP;
    if (is_own)
        status->is_voter = node->voter;
    if (published.stage != TASK_INFORMED && !is_lost) {
        status->uninformed++;
        status->late_uninformed += is_late;
    }
    status->is_away[seat] = published.stage != TASK_RUNNING || is_lost;
    if (!status->is_away[seat]) {
        status->running++;
        status->others_running += !is_own;
        status->late_running += is_late;
        return;
    }
    if (status->job->roster.seats[seat].state == SEAT_EMPTY)
        return;
    note_failure(status, node->name, published);
    note_gone_reason(status, node->name, published);
}

static void note_answer(struct task_status *status, const Rg__Nodes *nodes)
{
    const struct task_map *map = &status->job->launch->task_map;
    status->arrived = (uint32_t)nodes->n_nodes;
    status->missing = describe_missing(map, nodes);
    const Rg__NodeStatus *own_node = find_node(nodes, map, map->own);
    struct task_publication own = read_publication(own_node);
    status->own_is_drained =
        own.stage != TASK_RUNNING ||
        (own_node && own_node->drain && strcmp(own_node->drain->reason, EVICTION_TEXT) == 0);
    status->own_stage = own.stage;
    status->own_code = own.code;
    status->running = status->others_running = status->late_running = 0;
    status->voters = status->uninformed = status->late_uninformed = 0;
    status->failure = OUTCOME_OK;
    if (!status->gone_by_failure)
        status->gone_reason = NO_TEXT;
    uint32_t seat = 0;
    for (uint32_t host = 0; host < map->hosts.count; host++) {
        for (uint32_t local = 0; local < map->host_tasks[host]; local++, seat++) {
            const Rg__NodeStatus *node =
                find_node(nodes, map, (struct task_id){.host = host, .local = local});
            if (node)
                note_node(status, seat, node);
        }
    }
}

static bool is_on_host(const Rg__NodeStatus *node, const char *host)
{
    char address[ADDRESS_BYTES_MAX];
    uint16_t port;
    return host_names_match(node->name, host) ||
           (address_parse(node->address, address, &port) && host_names_match(address, host));
}

/* A shared cluster names its nodes as it likes, and shows nothing of a task but whether its node is lost. */
static void note_lost_hosts(struct task_status *status, const Rg__Nodes *nodes)
{
    const struct task_map *map = &status->job->launch->task_map;
    memset(status->is_away, 0, map->tasks * sizeof *status->is_away);
    for (size_t i = 0; i < nodes->n_nodes; i++) {
        if (nodes->nodes[i]->state != RG__NODE_STATUS__STATE__LOST)
            continue;
        for (uint32_t host = 0; host < map->hosts.count; host++) {
            if (host == map->own.host || !is_on_host(nodes->nodes[i], map->hosts.names[host]))
                continue;
            uint32_t first_seat = roster_seat_of(map, (struct task_id){.host = host});
            for (uint32_t local = 0; local < map->host_tasks[host]; local++)
                status->is_away[first_seat + local] = true;
        }
    }
}

void task_status_read(struct task_status *status)
{
    assert(status->is_asking);
    const Rg__Nodes *nodes;
    enum channel_status received = query_nodes_finish(&status->querier, &nodes);
    if (received == CHANNEL_MESSAGE) {
        if (run_config_has_own_cluster(status->job->launch))
            note_answer(status, nodes);
        else
            note_lost_hosts(status, nodes);
        end_query(status, TASK_QUERY_ANSWERED);
    } else if (received != CHANNEL_EMPTY) {
        end_query(status, TASK_QUERY_FAILED);
    }
}

/* A stage is published again if an election has swallowed it. */
static const state_set task_transitions[] = {
    /* The members have ended. A task that does not wait for the others skips a stage. */
    [TASK_RUNNING] = TO(TASK_ENDED) | TO(TASK_INFORMED),
    /* It has read the others' outcomes, or has given up on them. */
    [TASK_ENDED] = TO(TASK_ENDED) | TO(TASK_INFORMED),
    [TASK_INFORMED] = TO(TASK_INFORMED),
};

static bool send_drain(const struct run_config *config, char *reason, bool undo)
{
    struct task_node_name name = task_map_node_name(&config->task_map, config->task_map.own);
    Rg__DrainNode request = RG__DRAIN_NODE__INIT;
    request.node = name.text;
    request.reason = reason;
    request.undo = undo;
    Rg__Query command = RG__QUERY__INIT;
    command.body_case = RG__QUERY__BODY_DRAIN;
    command.drain = &request;

    char path[PATH_MAX];
    channel_admin_path(config->socket, path);
    struct querier querier;
    bool is_stored = querier_open(&querier, path) && query_command(&querier, &command, PUBLISH_TIMEOUT_MS);
    querier_close(&querier);
    return is_stored;
}

bool task_status_drain(struct task_status *status)
{
    assert(status->published == TASK_RUNNING);
    return send_drain(status->job->launch, EVICTION_TEXT, false);
}

void task_status_withdraw(struct task_status *status)
{
    assert(status->published == TASK_RUNNING);
    send_drain(status->job->launch, "", true);
}

void task_status_publish(struct task_status *status, const struct job_outcome *outcome, enum task_stage stage)
{
    assert(TRANSITION_IS_ALLOWED(task_transitions, status->published, stage));
    status->published = stage;
    if (status->keeps_earlier_outcome)
        return;
    const char *prefix = stage == TASK_INFORMED ? INFORMED_PREFIX : "";
    char reason[NOTE_BYTES_MAX];
    /* A task that only follows another's failure leaves the telling to that one. */
    if (outcome->code == CODE_OK || status->job->forming_failed_elsewhere)
        snprintf(reason, sizeof reason, "%s" SUCCESS_TEXT, prefix);
    else
        snprintf(reason, sizeof reason, "%s" FAILURE_PREFIX "%d: %.180s", prefix, outcome->code,
                 outcome->reason.text);
    send_drain(status->job->launch, reason, false);
}
