/* Follows the numbers of the launches. */
#include "client/cli/run/core/launches.h"

#include <sys/param.h>

void launches_note(struct launch_history *history, const Rg__TaskNote *note, bool is_own)
{
    if (note->kind == RG__TASK_NOTE__KIND__DONE && is_own)
        history->own_is_open = false;
    if (note->kind != RG__TASK_NOTE__KIND__BEGUN)
        return;
    history->latest = MAX(history->latest, note->count);
    if (is_own) {
        history->own = note->count;
        history->own_is_open = true;
    }
}

bool launches_await_task(const struct launch_history *history)
{
    return history->latest > history->own;
}

bool launches_have_lost_task(const struct launch_history *history)
{
    return history->own_is_open && !launches_await_task(history);
}

uint32_t launches_next_number(const struct launch_history *history, bool is_under_way)
{
    if (launches_await_task(history) || (is_under_way && history->latest > 0))
        return history->latest;
    return history->latest + 1;
}
