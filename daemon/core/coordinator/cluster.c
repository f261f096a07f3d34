#include "daemon/core/coordinator/cluster.h"

#include <sys/param.h>

#include "daemon/core/coordinator/admission/founders.h"
#include "daemon/core/coordinator/model/spare.h"
#include "daemon/core/coordinator/queries/nodes.h"
#include "daemon/core/coordinator/queries/status.h"
#include "daemon/core/coordinator/queries/stragglers.h"

static void count_group(const struct coordinator *coordinator, const struct group_state *group,
                        struct cluster_figures *totals)
{
    Rg__GroupStatus status = RG__GROUP_STATUS__INIT;
    stragglers_add_to_status(coordinator, group, &status);
    uint64_t stall_ms = 0;
    if (status.stall) {
        stall_ms = status.stall->waited_ms;
        totals->stalled_groups++;
    }
    totals->groups[group_status_state(group)]++;
    totals->members += group->size;
    totals->stragglers += status.n_stragglers;
    totals->longest_stall_ms = MAX(totals->longest_stall_ms, stall_ms);

    if (totals->listed_count == LISTED_GROUPS_MAX)
        totals->unlisted_count++;
    else
        totals->listed[totals->listed_count++] = (struct group_figures){
            .uid = group->view->uid,
            .name = group->view->name,
            .figures = {[FIGURE_MEMBERS] = group->size,
                        [FIGURE_EPOCH] = group->epoch,
                        [FIGURE_STEP] = round_count_steps(group->votes.released),
                        [FIGURE_STRAGGLERS] = status.n_stragglers,
                        [FIGURE_STALL_MS] = stall_ms},
        };
    stragglers_free_status(&status);
}

void cluster_figures_take(const struct coordinator *coordinator, struct cluster_figures *figures)
{
    const struct coordinator_inputs *around = &coordinator->inputs;
    known_nodes_count(coordinator, figures->nodes);
    for (size_t i = 0; i < around->voters->count; i++)
        if (!around->voters->list[i].is_standby)
            figures->voters[known_node_state(coordinator, around->voters->list[i].name)]++;
    figures->drained_nodes = around->state->drains.count;
    for (size_t i = 0; i < around->state->marks.count; i++)
        if (!around->state->marks.list[i]->cleared)
            figures->failed_gpus++;
    const struct quarantines *quarantines = &around->state->quarantines;
    for (size_t i = 0; i < quarantines->record_count && figures->quarantined_count < QUARANTINED_MAX; i++)
        if (quarantines->records[i]->quarantined_us)
            figures->quarantined[figures->quarantined_count++] = quarantines->records[i];

    const struct group_state *group;
    LIST_FOREACH (group, &coordinator->groups, link)
        count_group(coordinator, group, figures);
    const struct forming_group *forming;
    LIST_FOREACH (forming, &coordinator->forming_groups, link)
        figures->groups[RG__GROUP_STATUS__STATE__FORMING]++;
    const struct spare *spare;
    TAILQ_FOREACH (spare, &coordinator->spares, link)
        figures->spares++;
}
