/* Turns the daemon's answers into JSON. */
#include "client/cli/output/json_records.h"

#include <stdlib.h>
#include <sys/param.h>

#include "client/cli/clock.h"
#include "client/cli/output/describe.h"
#include "client/cli/output/json.h"
#include "client/cli/output/sorting.h"
#include "client/cli/output/status_lookup.h"
#include "client/cli/owner.h"
#include "proto/labels.h"
#include "proto/lost_time.h"
#include "proto/rules.h"
#include "proto/text.h"
#include "proto/view.h"

/* jansson's integers are signed. */
static void put_number(json_t *object, const char *key, uint64_t number)
{
    json_put(object, key, json_integer((json_int_t)MIN(number, (uint64_t)INT64_MAX)));
}

static void put_text(json_t *object, const char *key, const char *text)
{
    json_put(object, key, json_from_text(text));
}

/* 0 stands for a time that is not known. */
static void put_known_ms(json_t *object, const char *key, uint64_t us)
{
    json_put(object, key, us ? json_real(us / 1e3) : json_null());
}

void json_put_owner(json_t *object, uint32_t uid)
{
    put_number(object, "uid", uid);
    put_text(object, "user", owner_name(uid).text);
}

static void put_timing(json_t *object, const Rg__Timing *timing)
{
    json_put(object, "recovery_ms",
             json_real((timing->fence_us + timing->decide_us + timing->rebuild_us) / 1e3));
    json_put(object, "fence_ms", json_real(timing->fence_us / 1e3));
    json_put(object, "decide_ms", json_real(timing->decide_us / 1e3));
    json_put(object, "rebuild_ms", json_real(timing->rebuild_us / 1e3));
}

static void put_lost_time(json_t *object, const Rg__LostTime *lost)
{
    json_t *phases = json_object();
    for (enum lost_phase phase = 0; phase < LOST_PHASE_COUNT; phase++)
        json_put(phases, lost_phase_name(phase), json_real(lost_time_phase_us(lost, phase) / 1e3));
    json_put(object, "lost_ms", json_real(lost_time_total_us(lost) / 1e3));
    json_put(object, "phases_ms", phases);
    put_number(object, "size", lost->size);
    put_number(object, "furthest_step", lost->step);
    put_number(object, "first_epoch", lost->first_epoch);
    put_text(object, "cause", lost_time_cause(lost));
    if (*lost->node)
        put_text(object, "node", lost->node);
    json_put(object, "planned", json_boolean(lost->is_planned));
    json_put(object, "restart", json_boolean(lost->is_restart));
}

json_t *json_from_event(const Rg__Event *event)
{
    bool is_rebuild = event->kind == RG__EVENT__KIND__REBUILDING || event->kind == RG__EVENT__KIND__RECOVERED;
    json_t *object = json_object();
    put_number(object, "sequence", event->sequence);
    put_text(object, "time", timestamp_utc(event->time_us).text);
    put_text(object, "kind", event_kind_name(event->kind));
    put_text(object, "group", event->group);
    json_put_owner(object, event->uid);
    put_number(object, "epoch", event->epoch);
    put_number(object, "step", event->step);
    if (event->member) {
        put_number(object, "member", event->member->id);
        put_text(object, "node", event->member->node);
        put_number(object, "pid", event->member->pid);
    }
    if (event->rule != RG__RULE__RULE_NONE)
        put_text(object, "rule", rule_name(event->rule));
    if (event->limit) {
        put_text(object, "limit", event->limit->name);
        put_number(object, "limit_ms", event->limit->ms);
    }
    if (*event->detail)
        put_text(object, "detail", event->detail);
    if (event->kind == RG__EVENT__KIND__FAILED)
        json_put(object, "final", json_boolean(event->is_final));
    if (is_rebuild || event->kind == RG__EVENT__KIND__FORMED)
        put_number(object, "size", event->size);
    if (is_rebuild)
        put_text(object, "method", method_name(event->method));
    if (event->timing)
        put_timing(object, event->timing);
    if (event->note && event->note->kind == RG__TASK_NOTE__KIND__SIGNALLED)
        json_put(object, "signalled", json_true());
    if (event->lost_time)
        put_lost_time(object, event->lost_time);
    return object;
}

static json_t *json_from_doing(const Rg__Position *position)
{
    static const char *const names[] = {"between_steps", "computing", "collective", "vote"};
    if (!position || (size_t)position->doing >= sizeof names / sizeof *names)
        return json_null();
    return json_string(names[position->doing]);
}

/* The position is NULL if it is not known. */
static void put_position(json_t *object, const Rg__Position *position)
{
    bool is_busy = position && *position->busy;
    json_put(object, "doing", json_from_doing(position));
    json_put(object, "busy", is_busy ? json_from_text(position->busy) : json_null());
    put_known_ms(object, "lead_ms", position ? position->lead_us : 0);
}

static json_t *json_from_ids(const uint32_t *ids, size_t count)
{
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_append(list, json_integer(ids[i]));
    return list;
}

static json_t *json_from_stall(const Rg__Stall *stall)
{
    json_t *object = json_object();
    put_number(object, "waited_ms", stall->waited_ms);
    put_number(object, "waiting", stall->waiting);
    json_put(object, "awaited", json_from_ids(stall->awaited, stall->n_awaited));
    put_text(object, "summary", stall->summary);
    return object;
}

static void put_buddy(json_t *object, const Rg__GroupStatus *group, size_t rank)
{
    const Rg__Member *member = group->members[rank];
    int buddy = status_buddy_of(group, rank);
    json_put(object, "buddy", buddy >= 0 ? json_integer(buddy) : json_null());
    json_put(object, "buddy_on_same_node", json_boolean(status_buddy_shares_node(group, rank)));
    json_put(object, "last_copies", json_from_ids(member->last_copies, member->n_last_copies));
}

static json_t *json_from_members(const Rg__GroupStatus *group)
{
    bool has_ranks = group->state != RG__GROUP_STATUS__STATE__FORMING;
    json_t *members = json_array();
    struct id_set silent = id_set_from(group->silent, group->n_silent);
    struct id_set stragglers = id_set_from(group->stragglers, group->n_stragglers);
    struct id_set leaving = id_set_from(group->leaving, group->n_leaving);
    struct id_set catching_up = id_set_from(group->catching_up, group->n_catching_up);
    for (size_t rank = 0, cursor = 0; rank < group->n_members; rank++) {
        const Rg__Member *member = group->members[rank];
        json_t *object = json_object();
        put_number(object, "id", member->id);
        json_put(object, "rank", has_ranks ? json_integer((json_int_t)rank) : json_null());
        put_text(object, "node", member->node);
        put_number(object, "pid", member->pid);
        json_put(object, "silent", json_boolean(id_set_has(silent, member->id)));
        put_position(object, status_next_position(group, rank, &cursor));
        json_put(object, "straggler", json_boolean(id_set_has(stragglers, member->id)));
        json_put(object, "leaving", json_boolean(id_set_has(leaving, member->id)));
        json_put(object, "catching_up", json_boolean(id_set_has(catching_up, member->id)));
        if (status_has_buddies(group))
            put_buddy(object, group, rank);
        json_append(members, object);
    }
    free(silent.ids);
    free(stragglers.ids);
    free(leaving.ids);
    free(catching_up.ids);
    return members;
}

static json_t *json_from_spares(const Rg__GroupStatus *group)
{
    json_t *spares = json_array();
    for (size_t i = 0; i < group->n_spares; i++) {
        json_t *object = json_object();
        put_text(object, "node", group->spares[i]->node);
        put_number(object, "pid", group->spares[i]->pid);
        if (i < group->n_obstacles && *group->obstacles[i])
            put_text(object, "obstacle", group->obstacles[i]);
        json_append(spares, object);
    }
    for (size_t i = 0; i < group->n_reserved; i++) {
        json_t *object = json_array_get(spares, group->reserved[i]->spare);
        if (!object)
            continue;
        put_number(object, "rank", group->reserved[i]->rank);
        put_number(object, "reserved_ms", group->reserved[i]->held_ms);
        json_put(object, "ready", json_boolean(group->reserved[i]->is_ready));
    }
    return spares;
}

static json_t *json_from_splits(const Rg__GroupStatus *group)
{
    json_t *splits = json_array();
    for (size_t i = 0; i < group->n_splits; i++) {
        const Rg__Split *split = group->splits[i];
        json_t *object = json_object();
        put_text(object, "name", split->name);
        put_number(object, "stride", split->stride);
        put_number(object, "size", split->size);
        json_put(object, "removed", json_from_ids(split->removed, split->n_removed));
        json_append(splits, object);
    }
    return splits;
}

static json_t *json_from_group(const Rg__GroupStatus *group)
{
    static const Rg__Settings unknown = RG__SETTINGS__INIT;
    const Rg__Settings *settings = group->settings ? group->settings : &unknown;
    json_t *object = json_object();
    json_t *departures = json_array();
    put_text(object, "name", group->name);
    if (group->owner_case == RG__GROUP_STATUS__OWNER_UID)
        json_put_owner(object, group->uid);
    put_number(object, "epoch", group->epoch);
    put_text(object, "epoch_time", timestamp_utc(group->view_time_us).text);
    put_text(object, "state", group_state_name(group->state));
    put_number(object, "step", group->step);
    put_number(object, "size", group->n_members);
    put_number(object, "min_size", settings->min_size);
    put_number(object, "max_size", settings_max_size(settings));
    put_number(object, "unit", settings_unit(settings));
    json_put(object, "buddies", json_boolean(settings->buddies));
    put_number(object, "founders", settings->size);
    put_text(object, "backend", settings->backend);
    json_put(object, "stall", group->stall ? json_from_stall(group->stall) : json_null());
    put_known_ms(object, "median_lead_ms", group->median_lead_us);
    json_put(object, "members", json_from_members(group));
    json_put(object, "spares", json_from_spares(group));
    json_put(object, "awaits_newcomers", json_boolean(group->awaits_newcomers));
    json_put(object, "splits", json_from_splits(group));
    for (size_t i = 0; i < group->n_departures; i++)
        json_append(departures, json_from_event(group->departures[i]));
    json_put(object, "departures", departures);
    json_put(object, "last_recovery", group->recovery ? json_from_event(group->recovery) : json_null());
    return object;
}

json_t *json_from_status(const Rg__Status *status)
{
    json_t *object = json_object();
    json_t *groups = json_array();
    for (size_t i = 0; i < status->n_groups; i++)
        json_append(groups, json_from_group(status->groups[i]));
    json_put(object, "groups", groups);
    return object;
}

static json_t *json_from_mark(const Rg__GpuMark *mark)
{
    json_t *object = json_object();
    put_text(object, "gpu", mark->gpu);
    put_text(object, "evidence", mark->evidence);
    put_text(object, "time", timestamp_utc(mark->time_us).text);
    return object;
}

static json_t *json_from_drain(const Rg__Drain *drain)
{
    json_t *object = json_object();
    put_text(object, "reason", drain->reason);
    put_text(object, "time", timestamp_utc(drain->time_us).text);
    return object;
}

static json_t *json_from_users(const uint32_t *uids, size_t count)
{
    json_t *users = json_array();
    for (size_t i = 0; i < count; i++)
        json_append(users, json_from_text(owner_name(uids[i]).text));
    return users;
}

static json_t *json_from_quarantine(const Rg__NodeRecord *record)
{
    json_t *object = json_object();
    json_t *failures = json_array();
    put_text(object, "time", timestamp_utc(record->quarantined_us).text);
    json_put(object, "everybody", json_boolean(record->bars_everybody));
    json_put(object, "users", json_from_users(record->barred_uids, record->n_barred_uids));
    for (size_t i = 0; i < record->n_failures; i++) {
        json_t *failure = json_object();
        put_text(failure, "time", timestamp_utc(record->failures[i]->time_us).text);
        put_text(failure, "rule", rule_name(record->failures[i]->rule));
        json_put(failure, "users", json_from_users(record->failures[i]->uids, record->failures[i]->n_uids));
        json_append(failures, failure);
    }
    json_put(object, "failures", failures);
    return object;
}

static json_t *json_from_labels(const char *text)
{
    json_t *object = json_object();
    struct labels labels;
    labels_parse(text, &labels, NULL);
    for (size_t i = 0; i < labels.count; i++)
        put_text(object, labels.list[i].key, labels.list[i].value);
    return object;
}

static json_t *json_from_node(const Rg__NodeStatus *node)
{
    json_t *object = json_object();
    json_t *marks = json_array();
    put_text(object, "name", node->name);
    put_text(object, "state", node_state_name(node->state));
    json_put(object, "voter", json_boolean(node->voter));
    json_put(object, "coordinator", json_boolean(node->coordinator));
    put_text(object, "address", node->address);
    put_number(object, "silent_ms", node->silent_ms);
    put_number(object, "members", node->members);
    for (size_t i = 0; i < node->n_failed_gpus; i++)
        json_append(marks, json_from_mark(node->failed_gpus[i]));
    json_put(object, "failed_gpus", marks);
    json_put(object, "drain", node->drain ? json_from_drain(node->drain) : json_null());
    json_put(object, "degraded", *node->degraded ? json_from_text(node->degraded) : json_null());
    json_put(object, "quarantine", node->quarantine ? json_from_quarantine(node->quarantine) : json_null());
    json_put(object, "labels", json_from_labels(node->labels));
    return object;
}

json_t *json_from_nodes(const Rg__Nodes *nodes)
{
    json_t *object = json_object();
    json_t *list = json_array();
    for (size_t i = 0; i < nodes->n_nodes; i++)
        json_append(list, json_from_node(nodes->nodes[i]));
    put_number(object, "term", nodes->term);
    json_put(object, "nodes", list);
    return object;
}
