/* regroup drain, regroup undrain */
#include <poll.h>
#include <string.h>

#include "client/cli/admin.h"
#include "client/cli/clock.h"
#include "client/cli/command.h"
#include "client/cli/output/json.h"
#include "client/cli/output/phrase.h"
#include "client/cli/query.h"
#include "proto/text.h"

enum { TIMEOUT_DEFAULT_MS = 600000, PAUSE_MS_MIN = 10, PAUSE_MS_MAX = 500 };

struct wait {
    const char *node;
    uint64_t timeout_ms;
    json_t *blockers; /* the latest, as sentences */
};

enum outlook { CLEAR, PASSING, LASTING, UNANSWERED, REFUSED };

static bool check_node(const struct arguments *arguments, const char *command)
{
    if (!arguments->operands[0])
        return complain("%s needs a node, as in: regroup %s node-b", command, command);
    return check_node_name(arguments->operands[0]);
}

static bool parse_options(const char *const *values, uint64_t *timeout_ms)
{
    if (values[OPTION_REASON] && strlen(values[OPTION_REASON]) >= NOTE_BYTES_MAX)
        return complain("--reason takes at most %d bytes", NOTE_BYTES_MAX - 1);
    if (values[OPTION_TIMEOUT] && !values[OPTION_WAIT])
        return complain("--timeout needs --wait");
    if (values[OPTION_TIMEOUT] && !duration_parse(values[OPTION_TIMEOUT], timeout_ms))
        return complain("--timeout takes a duration such as 0s, 30s or 5min, not '%s'",
                        values[OPTION_TIMEOUT]);
    return true;
}

static int change(const struct arguments *arguments, bool undo)
{
    Rg__DrainNode request = RG__DRAIN_NODE__INIT;
    request.node = (char *)arguments->operands[0];
    request.undo = undo;
    if (arguments->values[OPTION_REASON])
        request.reason = (char *)arguments->values[OPTION_REASON];
    Rg__Query command = RG__QUERY__INIT;
    command.body_case = RG__QUERY__BODY_DRAIN;
    command.drain = &request;
    return admin_ask(arguments, &command, ANSWER_TIMEOUT_MS,
                     "it may take effect all the same; see 'regroup nodes'");
}

/* Adds what blocks the node to the list. A daemon that is away for now is one such thing. */
static enum outlook look(const char *path, const char *node, json_t *list)
{
    struct querier querier;
    const Rg__Blockers *answer = querier_open(&querier, path) ? query_blockers(&querier, node) : NULL;
    enum outlook outlook = answer ? CLEAR : querier.failure == FAILURE_PASSING ? UNANSWERED : REFUSED;
    if (!answer)
        json_array_append_new(list, json_from_text(querier.error));
    for (size_t i = 0; answer && i < answer->n_blockers; i++) {
        json_array_append_new(list, json_from_text(phrase_format("%s", answer->blockers[i]->text).text));
        outlook = outlook != LASTING && answer->blockers[i]->is_passing ? PASSING : LASTING;
    }
    querier_close(&querier);
    return outlook;
}

static bool lists(const json_t *list, const json_t *item)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_equal(json_array_get(list, i), item))
            return true;
    return false;
}

static void tell_news(const json_t *before, const json_t *now)
{
    for (size_t i = 0; i < json_array_size(now); i++)
        if (!lists(before, json_array_get(now, i)))
            complain("waiting: %s", json_string_value(json_array_get(now, i)));
}

static enum outlook await_clearance(const char *path, struct wait *wait)
{
    int64_t deadline_ms = clock_now_ms() + (int64_t)wait->timeout_ms;
    for (int pause_ms = PAUSE_MS_MIN;; pause_ms = 2 * pause_ms < PAUSE_MS_MAX ? 2 * pause_ms : PAUSE_MS_MAX) {
        json_t *before = wait->blockers;
        wait->blockers = allocated(json_array());
        enum outlook outlook = look(path, wait->node, wait->blockers);
        int left_ms = clock_ms_until(deadline_ms);
        bool goes_on = (outlook == PASSING || outlook == UNANSWERED) && left_ms > 0;
        if (goes_on)
            tell_news(before, wait->blockers);
        json_decref(before);
        if (!goes_on)
            return outlook;
        poll(NULL, 0, pause_ms < left_ms ? pause_ms : left_ms);
    }
}

static void complain_of_blockers(const struct wait *wait, enum outlook outlook)
{
    if (outlook == PASSING || outlook == UNANSWERED)
        complain("after %s, %s is not yet safe to take down:", duration_format(wait->timeout_ms).text,
                 wait->node);
    else
        complain("%s is not safe to take down:", wait->node);
    for (size_t i = 0; i < json_array_size(wait->blockers); i++)
        complain("  %s", json_string_value(json_array_get(wait->blockers, i)));
}

static int wait_and_tell(const struct arguments *arguments, struct wait *wait)
{
    char path[PATH_MAX];
    admin_socket_path(arguments, path);
    enum outlook outlook = await_clearance(path, wait);
    if (arguments->values[OPTION_JSON])
        json_print(json_pack("{ss sb sO}", "node", wait->node, "safe", outlook == CLEAR, "blockers",
                             wait->blockers));
    else if (outlook == CLEAR)
        printf("%s is drained, and safe to take down.\n", wait->node);
    else
        complain_of_blockers(wait, outlook);
    json_decref(wait->blockers);
    if (outlook == UNANSWERED || outlook == REFUSED)
        return CODE_NO_DAEMON;
    return outlook == CLEAR ? CODE_OK : CODE_FAILED;
}

int drain_command(const struct arguments *arguments)
{
    struct wait wait = {.node = arguments->operands[0], .timeout_ms = TIMEOUT_DEFAULT_MS};
    if (!check_node(arguments, "drain") || !parse_options(arguments->values, &wait.timeout_ms))
        return CODE_USAGE;
    int code = change(arguments, false);
    if (code != CODE_OK)
        return code;
    if (arguments->values[OPTION_WAIT])
        code = wait_and_tell(arguments, &wait);
    else if (arguments->values[OPTION_JSON])
        json_print(json_pack("{ss}", "node", wait.node));
    else
        printf("%s takes no new members, and its own leave at their next step boundary.\n", wait.node);
    return flush_output() ? code : CODE_FAILED;
}

int undrain_command(const struct arguments *arguments)
{
    if (!check_node(arguments, "undrain"))
        return CODE_USAGE;
    int code = change(arguments, true);
    if (code != CODE_OK)
        return code;
    if (arguments->values[OPTION_JSON])
        json_print(json_pack("{ss}", "node", arguments->operands[0]));
    else
        printf("%s takes members again.\n", arguments->operands[0]);
    return flush_output() ? CODE_OK : CODE_FAILED;
}
