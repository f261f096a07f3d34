/* Sends queries, and checks that each answer is of the kind that was asked for. */
#include "client/cli/query.h"

#include <assert.h>
#include <stdio.h>

#include "client/cli/clock.h"
#include "client/cli/owner.h"
#include "proto/text.h"

static void drop_reply(struct querier *querier)
{
    if (querier->reply)
        rg__to_client__free_unpacked(querier->reply, NULL);
    querier->reply = NULL;
}

static bool is_expected_answer(const struct querier *querier)
{
    const Rg__ToClient *reply = querier->reply;
    return querier->welcomed && reply->body_case == RG__TO_CLIENT__BODY_ANSWER &&
           reply->answer->body_case == querier->expected;
}

static enum query_failure classify_refusal(const struct querier *querier, Rg__Refusal__Code code)
{
    if (code == RG__REFUSAL__CODE__NO_QUORUM || code == RG__REFUSAL__CODE__LIMIT)
        return FAILURE_TEMPORARY;
    /* Before the welcome, it is the hello that was refused. */
    if (querier->welcomed && (code == RG__REFUSAL__CODE__INVALID || code == RG__REFUSAL__CODE__FAILED))
        return FAILURE_OF_REQUEST;
    return FAILURE_OF_DAEMON;
}

static void note_refusal(struct querier *querier, const Rg__Refusal *refusal)
{
    char reason[TEXT_BYTES_MAX];
    text_copy_printable(reason, sizeof reason, refusal->reason);
    if (refusal->code == RG__REFUSAL__CODE__NO_QUORUM)
        snprintf(querier->error, sizeof querier->error,
                 "no quorum: the daemon at %s cannot reach a majority of the voters (its log says which)",
                 querier->path);
    else if (refusal->code == RG__REFUSAL__CODE__FAILED)
        snprintf(querier->error, sizeof querier->error, "it failed: %.480s", reason);
    else
        snprintf(querier->error, sizeof querier->error, "the daemon refused: %.480s", reason);
    querier->failure = classify_refusal(querier, refusal->code);
}

static enum channel_status receive(struct querier *querier)
{
    drop_reply(querier);
    querier->failure = FAILURE_TEMPORARY;
    return channel_receive(&querier->channel, &querier->reply, querier->error);
}

/* Takes the welcome if nothing has been asked, and otherwise the answer that follows it. */
static enum channel_status take_reply(struct querier *querier)
{
    enum channel_status status = receive(querier);
    if (status == CHANNEL_MESSAGE && !querier->welcomed &&
        querier->reply->body_case == RG__TO_CLIENT__BODY_WELCOME) {
        querier->welcomed = true;
        snprintf(querier->node, sizeof querier->node, "%s", querier->reply->welcome->node);
        if (querier->expected == RG__ANSWER__BODY__NOT_SET)
            return status;
        status = receive(querier);
    }
    if (status != CHANNEL_MESSAGE || is_expected_answer(querier))
        return status;
    if (querier->reply->body_case == RG__TO_CLIENT__BODY_REFUSAL) {
        note_refusal(querier, querier->reply->refusal);
    } else {
        querier->failure = FAILURE_OF_DAEMON;
        snprintf(querier->error, sizeof querier->error, "the daemon at %s sent an unexpected message",
                 querier->path);
    }
    return CHANNEL_BROKEN;
}

static bool await_reply(struct querier *querier, int64_t timeout_ms)
{
    int64_t deadline_ms = timeout_ms == NEVER ? NEVER : clock_now_ms() + timeout_ms;
    for (;;) {
        enum channel_status status = take_reply(querier);
        if (status != CHANNEL_EMPTY)
            return status == CHANNEL_MESSAGE;
        if (!clock_wait_readable(querier->channel.fd, deadline_ms)) {
            snprintf(querier->error, sizeof querier->error, "the daemon at %s did not answer within %s",
                     querier->path, duration_format(timeout_ms).text);
            return false;
        }
    }
}

bool querier_open(struct querier *querier, const char *path)
{
    *querier = (struct querier){.path = path};
    return channel_open(&querier->channel, path, querier->error) && querier_await_welcome(querier);
}

bool querier_await_welcome(struct querier *querier)
{
    return await_reply(querier, ANSWER_TIMEOUT_MS);
}

const Rg__Welcome *querier_welcome(const struct querier *querier)
{
    assert(querier->reply && querier->reply->body_case == RG__TO_CLIENT__BODY_WELCOME);
    return querier->reply->welcome;
}

bool querier_reopen(struct querier *querier)
{
    querier_close(querier);
    *querier = (struct querier){.path = querier->path, .scope = querier->scope};
    return channel_open(&querier->channel, querier->path, querier->error);
}

void querier_close(struct querier *querier)
{
    drop_reply(querier);
    channel_close(&querier->channel);
}

static bool send_query(struct querier *querier, Rg__Query *query, Rg__Answer__BodyCase expected)
{
    Rg__ToDaemon message = RG__TO_DAEMON__INIT;
    message.body_case = RG__TO_DAEMON__BODY_QUERY;
    message.query = query;
    querier->expected = expected;
    querier->failure = FAILURE_TEMPORARY;
    if (channel_send(&querier->channel, &message, -1))
        return true;
    snprintf(querier->error, sizeof querier->error, "cannot write to the daemon at %s: %m", querier->path);
    return false;
}

/* What the text names besides the caller's own group of that name. Returns more, or NULL for nothing. */
static Rg__MoreGroups *choose_more_groups(const struct querier *querier, char *text, Rg__MoreGroups *more)
{
    if (querier->scope == SCOPE_OWN_JOB)
        return NULL;
    rg__more_groups__init(more);
    more->group = (char *)owner_parse(text, &more->uid);
    if (more->group) {
        more->owner_case = RG__MORE_GROUPS__OWNER_UID;
        return more;
    }
    more->group = text;
    return querier->scope == SCOPE_ALL_USERS ? more : NULL;
}

const Rg__Status *query_status(struct querier *querier, const char *group)
{
    Rg__StatusQuery status = RG__STATUS_QUERY__INIT;
    if (group)
        status.group = (char *)group;
    Rg__MoreGroups more;
    status.more_groups = choose_more_groups(querier, status.group, &more);
    Rg__Query query = RG__QUERY__INIT;
    query.body_case = RG__QUERY__BODY_STATUS;
    query.status = &status;
    if (!send_query(querier, &query, RG__ANSWER__BODY_STATUS) || !await_reply(querier, ANSWER_TIMEOUT_MS))
        return NULL;
    return querier->reply->answer->status;
}

bool query_nodes_start(struct querier *querier)
{
    Rg__NodesQuery nodes = RG__NODES_QUERY__INIT;
    nodes.counts_all_users = querier->scope == SCOPE_ALL_USERS;
    Rg__Query query = RG__QUERY__INIT;
    query.body_case = RG__QUERY__BODY_NODES;
    query.nodes = &nodes;
    return send_query(querier, &query, RG__ANSWER__BODY_NODES);
}

enum channel_status query_nodes_finish(struct querier *querier, const Rg__Nodes **nodes)
{
    enum channel_status status = take_reply(querier);
    if (status == CHANNEL_MESSAGE)
        *nodes = querier->reply->answer->nodes;
    return status;
}

const Rg__Nodes *query_nodes(struct querier *querier)
{
    if (!query_nodes_start(querier) || !await_reply(querier, ANSWER_TIMEOUT_MS))
        return NULL;
    return querier->reply->answer->nodes;
}

const Rg__DaemonSettings *query_settings(struct querier *querier)
{
    Rg__SettingsQuery settings = RG__SETTINGS_QUERY__INIT;
    Rg__Query query = RG__QUERY__INIT;
    query.body_case = RG__QUERY__BODY_SETTINGS;
    query.settings = &settings;
    if (!send_query(querier, &query, RG__ANSWER__BODY_SETTINGS) || !await_reply(querier, ANSWER_TIMEOUT_MS))
        return NULL;
    return querier->reply->answer->settings;
}

const Rg__Blockers *query_blockers(struct querier *querier, const char *node)
{
    Rg__DrainQuery check = RG__DRAIN_QUERY__INIT;
    check.node = (char *)node;
    Rg__Query query = RG__QUERY__INIT;
    query.body_case = RG__QUERY__BODY_DRAIN_CHECK;
    query.drain_check = &check;
    if (!send_query(querier, &query, RG__ANSWER__BODY_BLOCKERS) || !await_reply(querier, ANSWER_TIMEOUT_MS))
        return NULL;
    return querier->reply->answer->blockers;
}

bool query_command(struct querier *querier, Rg__Query *command, int64_t timeout_ms)
{
    return send_query(querier, command, RG__ANSWER__BODY_DONE) && await_reply(querier, timeout_ms);
}

bool query_events_start(struct querier *querier, Rg__EventsQuery events)
{
    Rg__MoreGroups more;
    events.more_groups = choose_more_groups(querier, events.group, &more);
    events.with_old_failures = querier->scope != SCOPE_OWN_JOB;
    Rg__Query query = RG__QUERY__INIT;
    query.body_case = RG__QUERY__BODY_EVENTS;
    query.events = &events;
    return send_query(querier, &query, RG__ANSWER__BODY_EVENTS);
}

enum channel_status query_events_finish(struct querier *querier, const Rg__Events **events)
{
    enum channel_status status = take_reply(querier);
    if (status == CHANNEL_MESSAGE)
        *events = querier->reply->answer->events;
    return status;
}

const Rg__Events *query_events(struct querier *querier, Rg__EventsQuery events)
{
    int64_t timeout_ms = events.wait ? NEVER : ANSWER_TIMEOUT_MS;
    if (!query_events_start(querier, events) || !await_reply(querier, timeout_ms))
        return NULL;
    return querier->reply->answer->events;
}

Rg__EventsQuery events_after(const char *group, uint64_t sequence)
{
    Rg__EventsQuery events = RG__EVENTS_QUERY__INIT;
    if (group)
        events.group = (char *)group;
    events.after = sequence;
    return events;
}
