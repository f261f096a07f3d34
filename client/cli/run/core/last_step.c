/* Counts the departures since the group's latest step. */
#include "client/cli/run/core/last_step.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/errors.h"

static int by_name(const void *one, const void *other)
{
    return strcmp(one, other);
}

bool last_step_had_leaver_on(const struct last_step *last, const char *node)
{
    return tfind(node, &last->nodes, by_name) != NULL;
}

bool last_step_has_missing_work(const struct last_step *last)
{
    return last->lost > last->replaced;
}

void last_step_note(struct last_step *last, const Rg__Event *event)
{
    /* A round may set a lower step. But a wait's step can lag, after a change of coordinator. */
    bool was_set_back = event->step < last->step && event->kind != RG__EVENT__KIND__WAITING;
    if (event->step > last->step || was_set_back) {
        last_step_free(last);
        *last = (struct last_step){.step = event->step};
    }
    if (!event->member)
        return;
    if (event->kind == RG__EVENT__KIND__EXCLUDED && !*last->failure.text) {
        last->failure_epoch = event->epoch;
        last->failure = text_format("member %" PRIu32 " failed after the last step, so its part of the job's "
                                    "end may be missing: %s",
                                    event->member->id, event->detail);
    }
    bool is_replacement = *last->failure.text && event->member->since_epoch >= last->failure_epoch;
    if (event->kind == RG__EVENT__KIND__EXCLUDED && !is_replacement)
        last->lost++;
    if (event->kind == RG__EVENT__KIND__LEFT && is_replacement)
        last->replaced++;
    if (event->rule == RG__RULE__RULE_LEFT && !last_step_had_leaver_on(last, event->member->node))
        allocated(tsearch(allocated(strdup(event->member->node)), &last->nodes, by_name));
}

void last_step_free(struct last_step *last)
{
    tdestroy(last->nodes, free);
}
