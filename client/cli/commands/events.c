/* regroup events: prints the daemon's history page by page, and with --follow waits for more. */
#include <inttypes.h>
#include <stdio.h>

#include "client/cli/admin.h"
#include "client/cli/arguments.h"
#include "client/cli/clock.h"
#include "client/cli/command.h"
#include "client/cli/errors.h"
#include "client/cli/exit_code.h"
#include "client/cli/input.h"
#include "client/cli/outage.h"
#include "client/cli/output/describe.h"
#include "client/cli/output/fixed_text.h"
#include "client/cli/output/json.h"
#include "client/cli/output/json_records.h"
#include "client/cli/output/trace.h"
#include "client/cli/owner.h"
#include "client/cli/query.h"

struct events_output {
    bool json;
    struct event_trace *trace; /* if set, it takes the events */
};

static void print_line(const Rg__Event *event)
{
    struct fixed_text where =
        text_format("%s, epoch %" PRIu32, owner_label(event->uid, event->group).text, event->epoch);
    printf("%s  %s: %s\n", timestamp_local(event->time_us).text, where.text, describe_event(event).text);
}

static void print_event(const Rg__Event *event, struct events_output output)
{
    if (output.trace)
        trace_add(output.trace, event);
    else if (output.json)
        json_print(json_from_event(event));
    else
        print_line(event);
}

/* Waits out an outage, if it is given one to keep track of. NULL once the daemon is given up. */
static const Rg__Events *next_page(struct querier *querier, Rg__EventsQuery query,
                                   struct daemon_outage *outage)
{
    const Rg__Events *page = query_events(querier, query);
    if (!outage)
        return page;
    query.wait = false; /* only an answer shows that the outage is over */
    while (!page && outage_reconnect(outage, querier))
        page = query_events(querier, query);
    outage_end(outage);
    return page;
}

/* Follows, if it is given an outage to keep track of. */
static int print_pages(struct querier *querier, Rg__EventsQuery query, struct events_output output,
                       struct daemon_outage *outage)
{
    const Rg__Events *page = query_events(querier, query);
    bool is_in_a_gap = false; /* the old failures can fill many pages */
    while (page) {
        bool begun_anew = page->next < query.after;
        if (begun_anew)
            print_notice("the daemon has lost its history, and numbers its events anew");
        if (page->lost && !is_in_a_gap)
            print_notice("some events may be missing: the daemon keeps only its latest, and older failures");
        is_in_a_gap = page->lost;
        for (size_t i = 0; i < page->n_events; i++)
            print_event(page->events[i], output);
        if (!flush_output())
            return CODE_FAILED;
        if (!page->more && !outage)
            return CODE_OK;
        query.after = begun_anew ? 0 : page->next;
        query.wait = !page->more;
        page = next_page(querier, query, outage);
    }
    return CODE_NO_DAEMON;
}

static int print_trace(struct querier *querier, Rg__EventsQuery query)
{
    struct event_trace trace;
    trace_init(&trace);
    int code = print_pages(querier, query, (struct events_output){.trace = &trace}, NULL);
    if (code == CODE_OK)
        trace_print(&trace);
    trace_free(&trace);
    return code_after_flush(code);
}

static int print_events(struct querier *querier, Rg__EventsQuery query, const struct cli_arguments *arguments,
                        struct daemon_outage *outage)
{
    if (arguments->values[OPTION_TRACE])
        return print_trace(querier, query);
    struct events_output output = {.json = arguments->values[OPTION_JSON] != NULL};
    bool follows = arguments->values[OPTION_FOLLOW] != NULL;
    return print_pages(querier, query, output, follows ? outage : NULL);
}

int events_command(const struct cli_arguments *arguments)
{
    const char *const *values = arguments->values;
    Rg__EventsQuery query = events_after(values[OPTION_GROUP], 0);
    struct daemon_outage outage;
    if (!check_group_label(values[OPTION_GROUP]) || !outage_init(&outage, arguments) ||
        (values[OPTION_SINCE] && !parse_since(values[OPTION_SINCE], &query.since_us)))
        return CODE_USAGE;
    if (values[OPTION_TRACE] && values[OPTION_FOLLOW]) {
        print_error("--trace and --follow exclude each other");
        return CODE_USAGE;
    }

    struct querier querier;
    int code = CODE_NO_DAEMON;
    if (querier_open_to_show(&querier, arguments))
        code = print_events(&querier, query, arguments, &outage);
    if (code == CODE_NO_DAEMON)
        print_error("%s", querier.error);
    querier_close(&querier);
    return code;
}
