#include "daemon/core/coordinator/admission/founder_checks.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "daemon/core/coordinator/admission/restrictions.h"
#include "daemon/core/reserve.h"
#include "proto/text.h"
#include "proto/view.h"

static bool text_differs(const char *field, const char *own, const char *agreed, char *why)
{
    if (strcmp(own, agreed) == 0)
        return false;
    snprintf(why, TEXT_BYTES_MAX, "founders disagree on %s: %s against the earlier founders' %s", field, own,
             agreed);
    return true;
}

static bool number_differs(const char *field, int64_t own, int64_t agreed, char *why)
{
    char own_text[24], agreed_text[24];
    snprintf(own_text, sizeof own_text, "%" PRId64, own);
    snprintf(agreed_text, sizeof agreed_text, "%" PRId64, agreed);
    return text_differs(field, own_text, agreed_text, why);
}

static bool settings_differ(const Rg__Settings *own, const Rg__Settings *agreed, char *why)
{
    return number_differs("size", own->size, agreed->size, why) ||
           number_differs("min_size", own->min_size, agreed->min_size, why) ||
           number_differs("max_size", settings_max_size(own), settings_max_size(agreed), why) ||
           number_differs("unit", settings_unit(own), settings_unit(agreed), why) ||
           number_differs("buddies", own->buddies, agreed->buddies, why) ||
           number_differs("stream_priority", own->stream_priority, agreed->stream_priority, why) ||
           text_differs("backend", own->backend, agreed->backend, why) ||
           text_differs("rebuild", rebuild_name(own->rebuild), rebuild_name(agreed->rebuild), why) ||
           number_differs("start_step", (int64_t)own->start_step, (int64_t)agreed->start_step, why) ||
           number_differs("stall_timeout_ms", own->stall_timeout_ms, agreed->stall_timeout_ms, why) ||
           number_differs("rebuild_timeout_ms", own->rebuild_timeout_ms, agreed->rebuild_timeout_ms, why) ||
           number_differs("newcomer_timeout_ms", own->newcomer_timeout_ms, agreed->newcomer_timeout_ms, why);
}

static void describe_taken_id(const Rg__Member *owner, char *why)
{
    snprintf(why, TEXT_BYTES_MAX, "member id %" PRIu32 " is already taken, by process %" PRIu32 " on %s",
             owner->id, owner->pid, owner->node);
}

static bool conflicts_with_forming(const struct forming_group *forming, const Rg__Join *join, char *why)
{
    if (settings_differ(join->settings, forming->first_join->settings, why))
        return true;
    /* The sizes agree, and a valid join's id is below its size. */
    const struct founder *owner = forming->by_id[join->member];
    if (owner)
        describe_taken_id(&owner->member, why);
    return owner != NULL;
}

static bool conflicts_with_running(const Rg__View *view, const Rg__Join *join, char *why)
{
    int rank = view_rank_of(view, join->member);
    if (rank >= 0) {
        describe_taken_id(view->members[rank], why);
        return true;
    }
    /* A group whose members are leaving is about to give up its name, so the next one may form meanwhile. */
    if (view->deferred)
        return false;
    snprintf(why, TEXT_BYTES_MAX, "a group of this name is already running, and takes no more founders");
    return true;
}

static bool has_too_many_groups(const struct coordinator *coordinator, uint32_t uid)
{
    size_t all = 0;
    size_t own = 0;
    const struct stored_group *stored;
    LIST_FOREACH (stored, &coordinator->inputs.state->groups, link) {
        all++;
        if (stored->view->uid == uid)
            own++;
    }
    const struct forming_group *forming;
    LIST_FOREACH (forming, &coordinator->forming_groups, link) {
        all++;
        if (forming->uid == uid)
            own++;
    }
    return all >= GROUPS_MAX || own >= GROUPS_PER_USER_MAX;
}

/* A voter stops at a view that it would misread, and no user's job may cost the cluster its quorum. */
static bool a_voter_is_too_old(const struct coordinator *coordinator, const Rg__Settings *settings, char *why)
{
    const struct voters *voters = coordinator->inputs.voters;
    for (size_t i = 0; i < voters->count; i++) {
        const struct known_node *known =
            node_table_find(coordinator->inputs.known_nodes, voters->list[i].name);
        if (known && known->state_version && known->state_version < state_version_needed(settings)) {
            snprintf(why, TEXT_BYTES_MAX, "the daemon of voter %s is too old for buddies: upgrade it",
                     known->name);
            return true;
        }
    }
    return false;
}

bool founder_is_refused(const struct coordinator *coordinator, const struct stored_group *running,
                        const struct forming_group *forming, const char *node,
                        const Rg__ForwardedJoin *founder, struct founder_refusal *refusal)
{
    const Rg__Join *join = founder->join;
    char *why = refusal->why;
    refusal->explains_absence = false;
    refusal->is_restriction = false;
    if (running && conflicts_with_running(running->view, join, why)) {
        refusal->code = RG__REFUSAL__CODE__INVALID;
    } else if (restrictions_bar_node(coordinator, node, why) ||
               restrictions_bar_founder(coordinator, node, founder, why)) {
        refusal->code = RG__REFUSAL__CODE__DRAINED;
        refusal->explains_absence = true;
        refusal->is_restriction = true;
    } else if (restrictions_bar_gpu(coordinator, node, join->gpu, why)) {
        refusal->code = RG__REFUSAL__CODE__INVALID;
        refusal->explains_absence = true;
        refusal->is_restriction = true;
    } else if (a_voter_is_too_old(coordinator, join->settings, why) ||
               (forming && conflicts_with_forming(forming, join, why))) {
        refusal->code = RG__REFUSAL__CODE__INVALID;
        refusal->explains_absence = true;
    } else if (!forming && has_too_many_groups(coordinator, founder->uid)) {
        refusal->code = RG__REFUSAL__CODE__LIMIT;
        snprintf(why, TEXT_BYTES_MAX, "there are too many groups: the limit is %d for a user and %d in all",
                 GROUPS_PER_USER_MAX, GROUPS_MAX);
    } else if (memory_is_short()) {
        refusal->code = RG__REFUSAL__CODE__LIMIT;
        snprintf(why, TEXT_BYTES_MAX, COORDINATOR_IS_SHORT_TEXT);
    } else {
        return false;
    }
    return true;
}
