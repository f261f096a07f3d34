/* Retries with a growing pause, until the daemon answers or --reconnect is over. */
#include "client/cli/outage.h"

#include <poll.h>

#include "client/cli/admin.h"
#include "client/cli/clock.h"
#include "client/cli/errors.h"
#include "client/cli/exit_code.h"
#include "proto/text.h"

enum { LIMIT_DEFAULT_MS = 120000, PAUSE_MS_MIN = 10, PAUSE_MS_MAX = 250 };

bool outage_init(struct daemon_outage *outage, const struct cli_arguments *arguments)
{
    const char *text = arguments->values[OPTION_RECONNECT];
    uint64_t ms = LIMIT_DEFAULT_MS;
    if (text && !duration_parse(text, &ms))
        return print_error("--reconnect takes a duration such as 0s, 30s or 5min, not '%s'", text);
    *outage = (struct daemon_outage){.limit_ms = (int64_t)ms};
    return true;
}

bool outage_note(struct daemon_outage *outage, const struct querier *querier)
{
    int64_t now_ms = clock_now_ms();
    if (!outage->ongoing) {
        outage->deadline_ms = now_ms + outage->limit_ms;
        outage->pause_ms = PAUSE_MS_MIN;
    }
    outage->ongoing = querier->failure == FAILURE_TEMPORARY && now_ms < outage->deadline_ms;
    outage->retry_ms = now_ms + outage->pause_ms;
    outage->pause_ms = doubled_pause_ms(outage->pause_ms, PAUSE_MS_MAX);
    return outage->ongoing;
}

struct fixed_text outage_notice(const struct daemon_outage *outage, const struct querier *querier)
{
    return text_format("%s; trying again for up to %s", querier->error,
                       duration_format(outage->limit_ms).text);
}

bool outage_reconnect(struct daemon_outage *outage, struct querier *querier)
{
    do {
        bool begins = !outage->ongoing;
        if (!outage_note(outage, querier))
            return false;
        if (begins)
            print_notice("%s", outage_notice(outage, querier).text);
        poll(NULL, 0, clock_ms_until(outage->retry_ms));
    } while (!querier_reopen(querier));
    return true;
}

void outage_end(struct daemon_outage *outage)
{
    if (outage->ongoing)
        print_notice(OUTAGE_OVER);
    outage->ongoing = false;
}

int outage_run_command(const struct cli_arguments *arguments,
                       int (*show)(struct querier *, const struct cli_arguments *, struct daemon_outage *))
{
    struct daemon_outage outage;
    if (!outage_init(&outage, arguments))
        return CODE_USAGE;
    struct querier querier;
    int code = CODE_NO_DAEMON;
    if (querier_open_to_show(&querier, arguments))
        code = show(&querier, arguments, &outage);
    if (code == CODE_NO_DAEMON)
        print_error("%s", querier.error);
    querier_close(&querier);
    return code;
}
