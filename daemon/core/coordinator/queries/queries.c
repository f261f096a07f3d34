#include "daemon/core/coordinator/queries/queries.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/coordinator/changes/requests.h"
#include "daemon/core/coordinator/model/effects.h"
#include "daemon/core/coordinator/queries/drain.h"
#include "daemon/core/coordinator/queries/events.h"
#include "daemon/core/coordinator/queries/gpu_marks.h"
#include "daemon/core/coordinator/queries/launcher.h"
#include "daemon/core/coordinator/queries/nodes.h"
#include "daemon/core/coordinator/queries/status.h"
#include "daemon/core/coordinator/queries/voter_replacement.h"
#include "daemon/core/reserve.h"

typedef void query_handler(struct coordinator *coordinator, const char *node,
                           const Rg__ForwardedQuery *asked);

/* Each belongs to an open connection, which bounds their number. */
struct queued_query {
    TAILQ_ENTRY(queued_query) link;
    query_handler *answer;
    char *node;
    Rg__ForwardedQuery *asked;
};

static void enqueue(struct coordinator *coordinator, const char *node, const Rg__ForwardedQuery *asked,
                    query_handler *answer)
{
    if (memory_is_short()) {
        effect_refuse(coordinator, node, asked->session_id, RG__REFUSAL__CODE__LIMIT,
                      COORDINATOR_IS_SHORT_TEXT);
        return;
    }
    struct queued_query *query = allocate(1, sizeof *query);
    query->answer = answer;
    query->node = text_clone(node);
    query->asked = message_clone(&asked->base);
    TAILQ_INSERT_TAIL(&coordinator->queued_queries, query, link);
}

static void drop(struct coordinator *coordinator, struct queued_query *query)
{
    TAILQ_REMOVE(&coordinator->queued_queries, query, link);
    message_free(query->asked);
    free(query->node);
    free(query);
}

void queries_receive(struct coordinator *coordinator, const char *node, const Rg__ForwardedQuery *asked)
{
    Rg__Query__BodyCase kind = asked->query ? asked->query->body_case : RG__QUERY__BODY__NOT_SET;
    switch (kind) {
    case RG__QUERY__BODY_STATUS:
        enqueue(coordinator, node, asked, group_status_answer);
        break;
    case RG__QUERY__BODY_EVENTS:
        enqueue(coordinator, node, asked, events_answer);
        break;
    case RG__QUERY__BODY_NODES:
        enqueue(coordinator, node, asked, known_nodes_answer);
        break;
    case RG__QUERY__BODY_EVICT:
        change_requests_receive_eviction(coordinator, node, asked);
        break;
    case RG__QUERY__BODY_DRAIN:
        drain_receive_command(coordinator, node, asked);
        break;
    case RG__QUERY__BODY_DRAIN_CHECK:
        drain_answer_check(coordinator, node, asked);
        break;
    case RG__QUERY__BODY_CLEAR_GPU:
        gpu_marks_receive_clear(coordinator, node, asked);
        break;
    case RG__QUERY__BODY_REPLACE_VOTER:
        voter_replacement_start(coordinator, node, asked);
        break;
    case RG__QUERY__BODY_TELL:
        launcher_receive_note(coordinator, node, asked);
        break;
    case RG__QUERY__BODY_FAIL_GROUP:
        launcher_receive_failure(coordinator, node, asked);
        break;
    default:
        effect_refuse(coordinator, node, asked->session_id, RG__REFUSAL__CODE__INVALID,
                      "the coordinator does not know that query");
    }
}

void queries_answer_oldest(struct coordinator *coordinator)
{
    struct queued_query *query = TAILQ_FIRST(&coordinator->queued_queries);
    assert(query);
    query->answer(coordinator, query->node, query->asked);
    drop(coordinator, query);
}

void queries_withdraw(struct coordinator *coordinator, uint64_t session_id)
{
    events_withdraw(coordinator, session_id);
    struct queued_query *query;
    TAILQ_FOREACH (query, &coordinator->queued_queries, link) {
        if (query->asked->session_id == session_id) {
            drop(coordinator, query);
            return;
        }
    }
}

void queries_forget_node(struct coordinator *coordinator, const char *node)
{
    events_forget_node(coordinator, node);
    struct queued_query *next;
    for (struct queued_query *query = TAILQ_FIRST(&coordinator->queued_queries); query; query = next) {
        next = TAILQ_NEXT(query, link);
        if (!node || strcmp(query->node, node) == 0)
            drop(coordinator, query);
    }
}
