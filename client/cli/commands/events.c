/* regroup events */
#include <inttypes.h>
#include <stdio.h>

#include "client/cli/clock.h"
#include "client/cli/command.h"
#include "client/cli/outage.h"
#include "client/cli/output/json.h"
#include "client/cli/output/trace.h"
#include "proto/text.h"

static bool parse_since(const char *text, int64_t *since_us)
{
    uint64_t back_ms;
    if (duration_parse(text, &back_ms)) {
        int64_t now_us = clock_wall_us();
        *since_us = back_ms < (uint64_t)now_us / 1000 ? now_us - (int64_t)back_ms * 1000 : 0;
        return true;
    }
    if (timestamp_parse(text, since_us))
        return true;
    return complain("--since takes a duration such as 10min or a time such as 2031-05-17T09:30:00Z, not '%s'",
                    text);
}

struct output {
    bool json;
    struct trace *trace; /* if set, it takes the events */
};

static void print_line(const Rg__Event *event)
{
    struct phrase where = phrase_format("%s, epoch %" PRIu32, event->group, event->epoch);
    printf("%s  %s: %s\n", timestamp_local(event->time_us).text, where.text, phrase_event(event).text);
}

static void print_event(const Rg__Event *event, struct output output)
{
    if (output.trace)
        trace_add(output.trace, event);
    else if (output.json)
        json_print(json_from_event(event));
    else
        print_line(event);
}

/* NULL once the daemon is given up. */
static const Rg__Events *next_page(struct querier *querier, Rg__EventsQuery query, struct outage *outage)
{
    const Rg__Events *page;
    while (!(page = query_events(querier, query)) && outage_reconnect(outage, querier))
        query.wait = false; /* only an answer shows that the outage is over */
    outage_end(outage);
    return page;
}

/* Follows, if it is given an outage to keep track of. */
static int print_pages(struct querier *querier, Rg__EventsQuery query, struct output output,
                       struct outage *outage)
{
    for (const Rg__Events *page = query_events(querier, query); page;
         page = outage ? next_page(querier, query, outage) : query_events(querier, query)) {
        bool begun_anew = page->next < query.after;
        if (begun_anew)
            complain("the daemon has lost its history, and numbers its events anew");
        if (page->lost)
            complain("some events may be missing: the daemon keeps only its latest");
        for (size_t i = 0; i < page->n_events; i++)
            print_event(page->events[i], output);
        if (!flush_output())
            return CODE_FAILED;
        if (!page->more && !outage)
            return CODE_OK;
        query.after = begun_anew ? 0 : page->next;
        query.wait = !page->more;
    }
    return CODE_NO_DAEMON;
}

static int print_trace(struct querier *querier, Rg__EventsQuery query)
{
    struct trace trace;
    trace_init(&trace);
    int code = print_pages(querier, query, (struct output){.trace = &trace}, NULL);
    if (code == CODE_OK)
        trace_print(&trace);
    trace_free(&trace);
    return flush_output() ? code : CODE_FAILED;
}

int events_command(const struct arguments *arguments)
{
    const char *const *values = arguments->values;
    Rg__EventsQuery query = events_after(values[OPTION_GROUP], 0);
    struct outage outage;
    if (!check_group_name(values[OPTION_GROUP]) || !outage_init(&outage, arguments) ||
        (values[OPTION_SINCE] && !parse_since(values[OPTION_SINCE], &query.since_us)))
        return CODE_USAGE;
    if (values[OPTION_TRACE] && values[OPTION_FOLLOW]) {
        complain("--trace and --follow exclude each other");
        return CODE_USAGE;
    }

    struct querier querier;
    int code = CODE_NO_DAEMON;
    if (querier_open(&querier, channel_path(values[OPTION_SOCKET])))
        code = values[OPTION_TRACE]
                   ? print_trace(&querier, query)
                   : print_pages(&querier, query, (struct output){.json = values[OPTION_JSON]},
                                 values[OPTION_FOLLOW] ? &outage : NULL);
    if (code == CODE_NO_DAEMON)
        complain("%s", querier.error);
    querier_close(&querier);
    return code;
}
