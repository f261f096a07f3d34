/* regroup drain, regroup undrain: keep members off a node, and with --wait tell when it can be taken down. */
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "client/cli/admin.h"
#include "client/cli/arguments.h"
#include "client/cli/clock.h"
#include "client/cli/command.h"
#include "client/cli/errors.h"
#include "client/cli/exit_code.h"
#include "client/cli/input.h"
#include "client/cli/output/fixed_text.h"
#include "client/cli/output/json.h"
#include "client/cli/query.h"
#include "proto/text.h"

enum { TIMEOUT_DEFAULT_MS = 600000, PAUSE_MS_MIN = 10, PAUSE_MS_MAX = 500 };

struct drain_wait {
    const char *node;
    uint64_t timeout_ms;
    json_t *blockers; /* the latest, as an array of sentences */
};

enum drain_check_result {
    DRAIN_SAFE,
    DRAIN_BLOCKED_FOR_NOW,  /* as by a member that has not reached a step boundary */
    DRAIN_BLOCKED_FOR_GOOD, /* as by a group that would be left below min_size */
    DRAIN_UNANSWERED,       /* the daemon is away, or has no quorum */
    DRAIN_REFUSED,
};

static bool may_pass(enum drain_check_result result)
{
    return result == DRAIN_BLOCKED_FOR_NOW || result == DRAIN_UNANSWERED;
}

static bool check_node(const struct cli_arguments *arguments, const char *command)
{
    if (!arguments->operands[0])
        return print_error("%s needs a node, as in: regroup %s node-b", command, command);
    return check_node_name(arguments->operands[0]);
}

static bool parse_options(const char *const *values, uint64_t *timeout_ms)
{
    if (values[OPTION_REASON] && strlen(values[OPTION_REASON]) >= NOTE_BYTES_MAX)
        return print_error("--reason takes at most %d bytes", NOTE_BYTES_MAX - 1);
    if (values[OPTION_TIMEOUT] && !values[OPTION_WAIT])
        return print_error("--timeout needs --wait");
    if (values[OPTION_TIMEOUT] && !duration_parse(values[OPTION_TIMEOUT], timeout_ms))
        return print_error("--timeout takes a duration such as 0s, 30s or 5min, not '%s'",
                           values[OPTION_TIMEOUT]);
    return true;
}

static int send_drain(const struct cli_arguments *arguments, bool undo)
{
    Rg__DrainNode request = RG__DRAIN_NODE__INIT;
    request.node = (char *)arguments->operands[0];
    request.undo = undo;
    request.now = arguments->values[OPTION_NOW] != NULL;
    if (arguments->values[OPTION_REASON])
        request.reason = (char *)arguments->values[OPTION_REASON];
    Rg__Query command = RG__QUERY__INIT;
    command.body_case = RG__QUERY__BODY_DRAIN;
    command.drain = &request;
    return send_admin_command(arguments, &command, ANSWER_TIMEOUT_MS,
                              "it may take effect all the same; see 'regroup nodes'");
}

static enum drain_check_result read_blockers(const Rg__Blockers *answer, json_t *list)
{
    enum drain_check_result result = DRAIN_SAFE;
    for (size_t i = 0; i < answer->n_blockers; i++) {
        json_append(list, json_from_text(text_format("%s", answer->blockers[i]->text).text));
        if (!answer->blockers[i]->is_passing)
            result = DRAIN_BLOCKED_FOR_GOOD;
        else if (result == DRAIN_SAFE)
            result = DRAIN_BLOCKED_FOR_NOW;
    }
    return result;
}

/* Adds what blocks the node to the list. A daemon that is away for now is one such thing. */
static enum drain_check_result check_drain(const char *path, const char *node, json_t *list)
{
    struct querier querier;
    const Rg__Blockers *answer = NULL;
    if (querier_open(&querier, path))
        answer = query_blockers(&querier, node);
    enum drain_check_result result;
    if (answer) {
        result = read_blockers(answer, list);
    } else {
        json_append(list, json_from_text(querier.error));
        result = querier.failure == FAILURE_TEMPORARY ? DRAIN_UNANSWERED : DRAIN_REFUSED;
    }
    querier_close(&querier);
    return result;
}

static bool contains(const json_t *list, const json_t *item)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_equal(json_array_get(list, i), item))
            return true;
    return false;
}

static void print_new_blockers(const json_t *before, const json_t *now)
{
    for (size_t i = 0; i < json_array_size(now); i++)
        if (!contains(before, json_array_get(now, i)))
            print_notice("waiting: %s", json_string_value(json_array_get(now, i)));
}

static enum drain_check_result await_safe(const char *path, struct drain_wait *wait)
{
    int64_t deadline_ms = clock_now_ms() + (int64_t)wait->timeout_ms;
    int64_t pause_ms = PAUSE_MS_MIN;
    for (;;) {
        json_t *before = wait->blockers;
        wait->blockers = allocated(json_array());
        enum drain_check_result result = check_drain(path, wait->node, wait->blockers);
        bool goes_on = may_pass(result) && clock_now_ms() < deadline_ms;
        if (goes_on)
            print_new_blockers(before, wait->blockers);
        json_decref(before);
        if (!goes_on)
            return result;
        poll(NULL, 0, clock_ms_until(earlier(clock_now_ms() + pause_ms, deadline_ms)));
        pause_ms = doubled_pause_ms(pause_ms, PAUSE_MS_MAX);
    }
}

static void print_why_unsafe(const struct drain_wait *wait, enum drain_check_result result)
{
    if (may_pass(result))
        print_error("after %s, %s is not yet safe to take down:", duration_format(wait->timeout_ms).text,
                    wait->node);
    else
        print_error("%s is not safe to take down:", wait->node);
    for (size_t i = 0; i < json_array_size(wait->blockers); i++)
        print_error("  %s", json_string_value(json_array_get(wait->blockers, i)));
}

/* The node stays drained whatever the result. */
static int wait_and_print(const struct cli_arguments *arguments, struct drain_wait *wait)
{
    char path[PATH_MAX];
    admin_socket_path(arguments, path);
    enum drain_check_result result = await_safe(path, wait);
    if (arguments->values[OPTION_JSON])
        json_print(json_pack("{ss sb sO}", "node", wait->node, "safe", result == DRAIN_SAFE, "blockers",
                             wait->blockers));
    else if (result == DRAIN_SAFE)
        printf("%s is drained, and safe to take down.\n", wait->node);
    else
        print_why_unsafe(wait, result);
    json_decref(wait->blockers);
    if (result == DRAIN_UNANSWERED || result == DRAIN_REFUSED)
        return CODE_NO_DAEMON;
    return result == DRAIN_SAFE ? CODE_OK : CODE_FAILED;
}

int drain_command(const struct cli_arguments *arguments)
{
    struct drain_wait wait = {.node = arguments->operands[0], .timeout_ms = TIMEOUT_DEFAULT_MS};
    if (!check_node(arguments, "drain") || !parse_options(arguments->values, &wait.timeout_ms))
        return CODE_USAGE;
    int code = send_drain(arguments, false);
    if (code != CODE_OK)
        return code;
    if (arguments->values[OPTION_WAIT])
        code = wait_and_print(arguments, &wait);
    else if (arguments->values[OPTION_JSON])
        json_print(json_pack("{ss}", "node", wait.node));
    else if (arguments->values[OPTION_NOW])
        printf("%s takes no new members, and its own leave at once.\n", wait.node);
    else
        printf("%s takes no new members, and its own leave at their next step boundary.\n", wait.node);
    return code_after_flush(code);
}

int undrain_command(const struct cli_arguments *arguments)
{
    if (!check_node(arguments, "undrain"))
        return CODE_USAGE;
    int code = send_drain(arguments, true);
    if (code != CODE_OK)
        return code;
    if (arguments->values[OPTION_JSON])
        json_print(json_pack("{ss}", "node", arguments->operands[0]));
    else
        printf("%s takes members again.\n", arguments->operands[0]);
    return code_after_flush(CODE_OK);
}
