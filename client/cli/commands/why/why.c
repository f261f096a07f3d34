/* regroup why */
#include <stdlib.h>

#include "client/cli/clock.h"
#include "client/cli/command.h"
#include "client/cli/commands/why/answer.h"
#include "client/cli/query.h"
#include "proto/message.h"

static void forget(struct event_span *history)
{
    while (history->count > 0)
        message_free(history->events[--history->count]);
}

/* The querier keeps only its latest answer. The daemon's bound on its history is also the bound on this copy.
 */
static void take_page(struct record *record, const Rg__Events *page)
{
    struct event_span *history = &record->history;
    record->older_lost |= page->lost;
    if (page->lost)
        forget(history);
    history->events =
        allocated(reallocarray(history->events, history->count + page->n_events + 1, sizeof(Rg__Event *)));
    for (size_t i = 0; i < page->n_events; i++) {
        if (page->events[i]->kind == RG__EVENT__KIND__FORMED)
            forget(history);
        history->events[history->count++] = allocated(message_try_clone(&page->events[i]->base));
    }
}

static bool fetch(struct querier *querier, const char *group, struct record *record)
{
    const Rg__Status *status = query_status(querier, group);
    if (!status)
        return false;
    if (status->n_groups > 0)
        record->status = allocated(message_try_clone(&status->groups[0]->base));
    const Rg__Events *page;
    for (uint64_t after = 0; (page = query_events(querier, events_after(group, after))); after = page->next) {
        take_page(record, page);
        if (!page->more)
            return true;
    }
    return false;
}

static void record_free(struct record *record)
{
    forget(&record->history);
    free(record->history.events);
    message_free((Rg__GroupStatus *)record->status);
}

static bool parse_operands(const char *const *operands, uint32_t *id)
{
    if (!operands[1])
        return complain("why needs a group and a member's id, as in: regroup why train 3");
    return parse_member_id(operands[1], id) && check_group_name(operands[0]);
}

static int tell(struct fate fate, bool json)
{
    if (json)
        answer_print_json(&fate);
    else
        answer_print_text(&fate, clock_wall_us());
    return flush_output() && answer_is_known(&fate) ? CODE_OK : CODE_FAILED;
}

int why_command(const struct arguments *arguments)
{
    const char *group = arguments->operands[0];
    uint32_t id = 0;
    if (!parse_operands(arguments->operands, &id))
        return CODE_USAGE;
    struct querier querier;
    struct record record = {0};
    int code = CODE_NO_DAEMON;
    if (querier_open(&querier, channel_path(arguments->values[OPTION_SOCKET])) &&
        fetch(&querier, group, &record))
        code = tell(fate_of(group, id, &record), arguments->values[OPTION_JSON]);
    else
        complain("%s", querier.error);
    querier_close(&querier);
    record_free(&record);
    return code;
}
