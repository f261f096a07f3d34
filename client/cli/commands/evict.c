/* regroup evict */
#include <inttypes.h>

#include "client/cli/admin.h"
#include "client/cli/command.h"
#include "client/cli/output/json.h"
#include "client/cli/query.h"

static bool parse_request(const struct arguments *arguments, Rg__Evict *request)
{
    if (!arguments->operands[1])
        return complain("evict needs a group and a member's id, as in: regroup evict train 3");
    request->group = (char *)arguments->operands[0];
    request->now = arguments->values[OPTION_NOW] != NULL;
    return check_group_name(request->group) && parse_member_id(arguments->operands[1], &request->member);
}

int evict_command(const struct arguments *arguments)
{
    Rg__Evict request = RG__EVICT__INIT;
    if (!parse_request(arguments, &request))
        return CODE_USAGE;
    Rg__Query command = RG__QUERY__INIT;
    command.body_case = RG__QUERY__BODY_EVICT;
    command.evict = &request;
    int code = command_ask(channel_path(arguments->values[OPTION_SOCKET]), &command, ANSWER_TIMEOUT_MS,
                           "the member may be evicted all the same; see 'regroup status'");
    if (code != CODE_OK)
        return code;
    if (arguments->values[OPTION_JSON])
        json_print(json_pack("{ss sI sb}", "group", request.group, "member", (json_int_t)request.member,
                             "now", request.now));
    else
        printf("Member %" PRIu32 " leaves %s %s.\n", request.member, request.group,
               request.now ? "now" : "at the next step boundary");
    return flush_output() ? CODE_OK : CODE_FAILED;
}
