/* Reads the daemon's whole history, page by page. */
#include <pwd.h>

#include "client/cli/commands/report/sources.h"
#include "client/cli/errors.h"
#include "client/cli/exit_code.h"
#include "client/cli/output/fixed_text.h"
#include "client/cli/output/json.h"
#include "client/cli/output/json_records.h"
#include "client/cli/query.h"

/* users keeps the names by uid, since each look-up may go over the network. */
static json_t *json_with_owner(const Rg__Event *event, json_t *users)
{
    struct fixed_text uid = text_format("%u", event->uid);
    if (!json_object_get(users, uid.text)) {
        const struct passwd *user = getpwuid(event->uid);
        json_put(users, uid.text, user ? json_from_text(user->pw_name) : json_null());
    }
    json_t *object = json_from_event(event);
    json_put(object, "uid", json_integer(event->uid));
    json_put(object, "user", json_incref(json_object_get(users, uid.text)));
    return object;
}

static bool read_pages(struct report_history *history, struct querier *querier, json_t *users)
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
            json_append(history->events, json_with_owner(page->events[i], users));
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

int history_read_daemon(struct report_history *history, const char *socket_path)
{
    struct querier querier;
    json_t *users = allocated(json_object());
    bool is_read = querier_open(&querier, socket_path) ? read_pages(history, &querier, users)
                                                       : print_error("%s", querier.error);
    querier_close(&querier);
    json_decref(users);
    history->read_us = clock_wall_us();
    return is_read ? CODE_OK : CODE_NO_DAEMON;
}
