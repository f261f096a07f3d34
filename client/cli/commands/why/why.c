/* regroup why: fetches a group's history, and says what became of one member. */
#include "client/cli/admin.h"
#include "client/cli/arguments.h"
#include "client/cli/clock.h"
#include "client/cli/command.h"
#include "client/cli/commands/why/explanation.h"
#include "client/cli/commands/why/namesakes.h"
#include "client/cli/commands/why/print.h"
#include "client/cli/errors.h"
#include "client/cli/exit_code.h"
#include "client/cli/input.h"
#include "client/cli/owner.h"
#include "client/cli/query.h"

static bool fetch_histories(struct querier *querier, const char *group, struct namesakes *namesakes)
{
    const Rg__Status *status = query_status(querier, group);
    if (!status)
        return false;
    namesakes_take_status(namesakes, status);
    uint64_t after = 0;
    for (;;) {
        const Rg__Events *page = query_events(querier, events_after(group, after));
        if (!page)
            return false;
        namesakes_take_page(namesakes, page);
        if (!page->more)
            return true;
        after = page->next;
    }
}

static bool parse_operands(const char *const *operands, uint32_t *id)
{
    if (!operands[1])
        return print_error("why needs a group and a member's id, as in: regroup why train 3");
    return parse_member_id(operands[1], id) && check_group_label(operands[0]);
}

static int print_explanation(struct why_explanation why, const struct cli_arguments *arguments)
{
    if (arguments->values[OPTION_JSON])
        explanation_print_json(&why);
    else
        explanation_print_text(&why, clock_wall_us());
    return code_after_flush(explanation_is_known(&why) ? CODE_OK : CODE_FAILED);
}

/* chosen may be NULL. */
static struct fixed_text list_others(const struct namesakes *namesakes, const struct group_history *chosen)
{
    struct fixed_text list = NO_TEXT;
    for (size_t i = 0; i < namesakes->count; i++) {
        const struct group_history *other = &namesakes->list[i];
        if (other != chosen)
            text_add_to_list(&list, owner_label(other->uid, other->name).text);
    }
    return list;
}

static int choose_and_explain(const struct namesakes *namesakes, uint32_t id,
                              const struct cli_arguments *arguments)
{
    const char *group = arguments->operands[0];
    const struct group_history none = {.older_lost = namesakes->older_lost};
    const struct group_history *chosen = namesakes->count > 0 ? namesakes_choose(namesakes, group) : &none;
    if (!chosen) {
        print_error("several users have a group named %s, so name one of: %s", group,
                    list_others(namesakes, NULL).text);
        return CODE_FAILED;
    }
    if (namesakes->count > 1)
        print_notice("this is about your own %s, and not about %s", group,
                     list_others(namesakes, chosen).text);
    return print_explanation(explain_member(group, id, chosen), arguments);
}

int why_command(const struct cli_arguments *arguments)
{
    uint32_t id = 0;
    if (!parse_operands(arguments->operands, &id))
        return CODE_USAGE;
    struct querier querier;
    struct namesakes namesakes = {0};
    int code = CODE_NO_DAEMON;
    if (querier_open_to_show(&querier, arguments) &&
        fetch_histories(&querier, arguments->operands[0], &namesakes))
        code = choose_and_explain(&namesakes, id, arguments);
    else
        print_error("%s", querier.error);
    querier_close(&querier);
    namesakes_free(&namesakes);
    return code;
}
