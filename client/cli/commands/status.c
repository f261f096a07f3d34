/* regroup status: shows the groups, once or with --watch every second. */
#include "client/cli/arguments.h"
#include "client/cli/clock.h"
#include "client/cli/command.h"
#include "client/cli/errors.h"
#include "client/cli/exit_code.h"
#include "client/cli/input.h"
#include "client/cli/outage.h"
#include "client/cli/output/json.h"
#include "client/cli/output/json_records.h"
#include "client/cli/output/screen.h"
#include "client/cli/output/status_text.h"
#include "client/cli/query.h"

static void print_status(const Rg__Status *status, const struct cli_arguments *arguments, bool first)
{
    if (arguments->values[OPTION_JSON]) {
        json_print(json_from_status(status));
        return;
    }
    const char *group = arguments->operands[0];
    struct cli_screen screen;
    screen_open(&screen, arguments, first);
    if (status->n_groups > 0)
        status_text_print(&screen, status, clock_wall_us());
    else if (group)
        screen_line(&screen, "%s is over. See 'regroup events --group %s'.", group, group);
    else
        screen_line(&screen, "No groups.");
    screen_close(&screen);
}

/* NULL once the daemon is given up. */
static const Rg__Status *next_status(struct querier *querier, const char *group, struct daemon_outage *outage)
{
    const Rg__Status *status = query_status(querier, group);
    while (!status && outage_reconnect(outage, querier)) {
        status = query_status(querier, group);
        if (!status || !group || status->n_groups > 0)
            continue;
        /* A group that is still forming is known again only once a founder has reconnected. */
        clock_wait_readable(querier->channel.fd, clock_now_ms() + WATCH_INTERVAL_MS);
        status = query_status(querier, group);
    }
    outage_end(outage);
    return status;
}

static int show(struct querier *querier, const struct cli_arguments *arguments, struct daemon_outage *outage)
{
    const char *group = arguments->operands[0];
    const Rg__Status *status = query_status(querier, group);
    for (bool first = true; status; first = false) {
        bool missing = group && status->n_groups == 0;
        if (missing && first) {
            print_error("there is no group named %s; if it is over, see 'regroup events --group %s'", group,
                        group);
            return CODE_FAILED;
        }
        print_status(status, arguments, first);
        if (!flush_output())
            return CODE_FAILED;
        if (missing || !arguments->values[OPTION_WATCH])
            return CODE_OK;
        /* Cut short if the daemon goes away, which the next query then reports. */
        clock_wait_readable(querier->channel.fd, clock_now_ms() + WATCH_INTERVAL_MS);
        status = next_status(querier, group, outage);
    }
    return CODE_NO_DAEMON;
}

int status_command(const struct cli_arguments *arguments)
{
    if (!check_group_label(arguments->operands[0]))
        return CODE_USAGE;
    return outage_run_command(arguments, show);
}
