#include "daemon/core/coordinator/admission/restrictions.h"

#include <stdio.h>
#include <string.h>

#include "daemon/core/gpu_health.h"

/* How long the founders of a restart may take to come. */
#define RESTART_AGE_US_MAX (INT64_C(3600) * 1000000)

bool restrictions_bar_node(const struct coordinator *coordinator, const char *node, char why[TEXT_BYTES_MAX])
{
    const Rg__Drain *drain = drains_find(&coordinator->inputs.state->drains, node);
    if (!drain)
        return false;
    bool has_reason = *drain->reason;
    snprintf(why, TEXT_BYTES_MAX,
             "node %s is drained%s%.160s%s, and takes no members until 'regroup undrain %s'", node,
             has_reason ? " (" : "", drain->reason, has_reason ? ")" : "", node);
    return true;
}

/* Whether the job may be between two starts. 'regroup run' says so in a note. Other launchers write
 * none, so there the failure of the group has to do. */
static bool is_restarting(const struct coordinator *coordinator, uint32_t uid, const char *name)
{
    const struct history *history = &coordinator->inputs.state->history;
    for (const Rg__Event *event = history_newest(history);
         event && event->time_us >= coordinator->now.wall_us - RESTART_AGE_US_MAX;
         event = history_before(history, event->sequence)) {
        if (event->uid != uid || strcmp(event->group, name) != 0)
            continue;
        Rg__TaskNote__Kind note = event->note ? event->note->kind : RG__TASK_NOTE__KIND__UNKNOWN;
        if (event_is_restart_note(event))
            return true;
        if (event->kind == RG__EVENT__KIND__FAILED)
            return !event->is_final;
        if (note == RG__TASK_NOTE__KIND__GIVE_UP || event->kind == RG__EVENT__KIND__FORMED)
            return false;
    }
    return false;
}

/* A job that is under way may have no other node to go on with, and a quarantine must not end it. */
bool restrictions_bar_founder(const struct coordinator *coordinator, const char *node,
                              const Rg__ForwardedJoin *founder, char why[TEXT_BYTES_MAX])
{
    const Rg__NodeRecord *record = quarantines_find(&coordinator->inputs.state->quarantines, node);
    if (!record || !quarantine_bars(record, founder->uid) ||
        is_restarting(coordinator, founder->uid, founder->join->name))
        return false;
    snprintf(
        why, TEXT_BYTES_MAX,
        "node %s is quarantined, since it keeps failing, and takes no new job%s until 'regroup undrain %s'",
        node, record->bars_everybody ? "" : " of yours", node);
    return true;
}

bool restrictions_bar_gpu(const struct coordinator *coordinator, const char *node, const char *gpu,
                          char why[TEXT_BYTES_MAX])
{
    struct gpu_address address;
    if (!gpu_address_parse(gpu, &address))
        return false;
    const Rg__GpuMark *mark = marks_find(&coordinator->inputs.state->marks, node, address.text);
    if (!mark)
        return false;
    snprintf(why, TEXT_BYTES_MAX,
             "GPU %s on %s is marked as failed (%.120s): once it is repaired, run 'regroup gpu clear %s %s'",
             mark->gpu, node, mark->evidence, node, mark->gpu);
    return true;
}
