/* Reads the daemon's whole history, page by page. */
#include "client/cli/admin.h"
#include "client/cli/commands/report/sources.h"
#include "client/cli/errors.h"
#include "client/cli/exit_code.h"
#include "client/cli/output/json.h"
#include "client/cli/output/json_records.h"
#include "client/cli/query.h"

static bool read_pages(struct report_history *history, struct querier *querier)
{
    uint64_t before_period = 0; /* the sequence of the last event before it */
    bool is_in_period = false;
    for (uint64_t after = 0;;) {
        const Rg__Events *page = query_events(querier, events_after(history->group, after));
        if (!page)
            return print_error("%s", querier->error);
        if (page->next < after || (page->more && page->next == after))
            return print_error("the daemon lost its history while it was being read");
        history->has_forgotten |= page->lost;
        for (size_t i = 0; i < page->n_events; i++) {
            json_append(history->events, json_from_event(page->events[i]));
            is_in_period |= page->events[i]->time_us >= history->since_us;
            if (!is_in_period)
                before_period = page->events[i]->sequence;
        }
        if (!page->more)
            break;
        after = page->next;
    }
    if (!history->has_forgotten || before_period == 0)
        return true;

    /* An old event does not show that all later ones are there, since the daemon keeps some for longer. */
    const Rg__Events *page = query_events(querier, events_after(history->group, before_period));
    if (!page)
        return print_error("%s", querier->error);
    history->has_forgotten = page->lost;
    return true;
}

int history_read_daemon(struct report_history *history, const struct cli_arguments *arguments)
{
    struct querier querier;
    bool is_read = querier_open_to_show(&querier, arguments) ? read_pages(history, &querier)
                                                             : print_error("%s", querier.error);
    querier_close(&querier);
    history->read_us = clock_wall_us();
    return is_read ? CODE_OK : CODE_NO_DAEMON;
}
