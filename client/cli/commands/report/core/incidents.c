/* Each job's departures and troubles wait as clues, until a lost_time event claims them. A failure that none
 * claims still counts: its recovery may be under way, or its daemon may be too old to measure it. */
#include "client/cli/commands/report/core/incidents.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "client/cli/errors.h"
#include "client/cli/output/json.h"
#include "proto/rules.h"
#include "proto/text.h"

struct incident_search {
    const struct report_history *history;
    json_t *clues_by_job; /* arrays of events, oldest first */
    struct incident_list found;
};

static bool is_kind(const json_t *event, Rg__Event__Kind kind)
{
    return strcmp(field_text(event, "kind"), event_kind_name(kind)) == 0;
}

static bool tells_of_trouble(const json_t *event)
{
    return is_kind(event, RG__EVENT__KIND__REBUILDING) && *field_text(event, "detail");
}

static bool tells_of_failure(const json_t *event)
{
    return is_kind(event, RG__EVENT__KIND__EXCLUDED) || is_kind(event, RG__EVENT__KIND__FAILED) ||
           tells_of_trouble(event);
}

static bool is_evidence(const json_t *event)
{
    return tells_of_failure(event) || is_kind(event, RG__EVENT__KIND__REMOVED);
}

/* A member that goes with its unit has done nothing wrong. */
static bool blames_a_member(const json_t *event)
{
    return is_kind(event, RG__EVENT__KIND__EXCLUDED) &&
           strcmp(field_text(event, "rule"), rule_name(RG__RULE__RULE_UNIT)) != 0;
}

static struct incident incident_at(const json_t *event, enum incident_kind kind)
{
    int64_t time_us = field_time_us(event, "time");
    return (struct incident){.kind = kind,
                             .start_us = time_us,
                             .end_us = time_us,
                             .uid = field_integer(event, "uid"),
                             .user = field_text(event, "user"),
                             .group = field_text(event, "group"),
                             .node = "",
                             .cause = lost_time_cause(&(Rg__LostTime)RG__LOST_TIME__INIT),
                             .step = field_integer(event, "step")};
}

static void add_evidence(struct incident *incident, json_t *event)
{
    if (incident->evidence_count < INCIDENT_EVIDENCE_MAX) {
        incident->evidence[incident->evidence_count++] = event;
        return;
    }
    incident->evidence_omitted++;
    if (is_kind(event, RG__EVENT__KIND__FAILED))
        incident->evidence[INCIDENT_EVIDENCE_MAX - 1] = event;
}

static void keep(struct incident_search *search, struct incident incident)
{
    if (incident.end_us < search->history->since_us)
        return;
    assert(search->found.count < json_array_size(search->history->events)); /* each has an event of its own */
    incident.number = search->found.count;
    search->found.items[search->found.count++] = incident;
}

/* Takes the clues from one that tells of a failure up to the group's recovery. Returns where that is. */
static size_t keep_unmeasured(struct incident_search *search, const json_t *clues, size_t at)
{
    struct incident incident = incident_at(json_array_get(clues, at), INCIDENT_FAILURE);
    for (; at < json_array_size(clues); at++) {
        json_t *clue = json_array_get(clues, at);
        if (is_kind(clue, RG__EVENT__KIND__RECOVERED))
            break;
        if (!*incident.node && blames_a_member(clue)) {
            incident.node = field_text(clue, "node");
            incident.cause = field_text(clue, "rule");
        }
        incident.end_us = MAX(incident.end_us, field_time_us(clue, "time"));
        add_evidence(&incident, clue);
    }
    keep(search, incident);
    return at;
}

static void settle_unclaimed(struct incident_search *search, json_t *clues)
{
    for (size_t at = 0; at < json_array_size(clues); at++)
        if (tells_of_failure(json_array_get(clues, at)))
            at = keep_unmeasured(search, clues, at);
    json_array_clear(clues);
}

static struct incident incident_from_loss(const json_t *loss)
{
    struct incident incident = incident_at(loss, INCIDENT_FAILURE);
    if (json_is_true(json_object_get(loss, "planned")))
        incident.kind = INCIDENT_PLANNED;
    else if (json_is_true(json_object_get(loss, "restart")))
        incident.kind = INCIDENT_RESTART;
    incident.is_measured = true;
    incident.node = field_text(loss, "node");
    incident.cause = field_text(loss, "cause");
    incident.size = field_integer(loss, "size");
    incident.lost_ms = field_number(loss, "lost_ms");
    incident.start_us -= (int64_t)MIN(incident.lost_ms * 1e3 + 0.5, (double)incident.end_us);
    for (enum lost_phase phase = 0; phase < LOST_PHASE_COUNT; phase++)
        incident.phases_ms[phase] = field_number(json_object_get(loss, "phases_ms"), lost_phase_name(phase));
    return incident;
}

static void keep_measured(struct incident_search *search, json_t *clues, const json_t *loss)
{
    struct incident incident = incident_from_loss(loss);
    json_t *unclaimed = allocated(json_array());
    json_t *later = allocated(json_array());
    size_t i;
    json_t *clue;
    json_array_foreach (clues, i, clue) {
        json_int_t epoch = field_integer(clue, "epoch");
        bool is_no_part_of_the_plan = incident.kind == INCIDENT_PLANNED && tells_of_failure(clue);
        if (epoch > field_integer(loss, "epoch"))
            json_append(later, json_incref(clue));
        else if (epoch < field_integer(loss, "first_epoch") || is_no_part_of_the_plan)
            json_append(unclaimed, json_incref(clue));
        else if (is_evidence(clue))
            add_evidence(&incident, clue);
    }
    settle_unclaimed(search, unclaimed);
    keep(search, incident);
    json_array_clear(clues);
    check_allocation(json_array_extend(clues, later) == 0);
    json_decref(unclaimed);
    json_decref(later);
}

static json_t *clues_of_job(struct incident_search *search, const json_t *event)
{
    char *key;
    check_allocation(asprintf(&key, "%" JSON_INTEGER_FORMAT " %s", field_integer(event, "uid"),
                              field_text(event, "group")) >= 0);
    if (!json_object_get(search->clues_by_job, key))
        json_put(search->clues_by_job, key, json_array());
    json_t *clues = json_object_get(search->clues_by_job, key);
    free(key);
    return clues;
}

static void take_event(struct incident_search *search, json_t *event)
{
    json_t *clues = clues_of_job(search, event);
    if (is_kind(event, RG__EVENT__KIND__LOST_TIME))
        keep_measured(search, clues, event);
    else if (is_kind(event,
                     RG__EVENT__KIND__FORMED)) /* another group of that name, whose epochs start anew */
        settle_unclaimed(search, clues);
    else if (is_evidence(event) || is_kind(event, RG__EVENT__KIND__RECOVERED))
        json_append(clues, json_incref(event));
}

struct incident_list incidents_find(const struct report_history *history)
{
    struct incident_search search = {.history = history, .clues_by_job = allocated(json_object())};
    search.found.items = allocated(calloc(json_array_size(history->events) + 1, sizeof(struct incident)));
    size_t i;
    json_t *event;
    json_array_foreach (history->events, i, event)
        take_event(&search, event);
    for (void *job = json_object_iter(search.clues_by_job); job;
         job = json_object_iter_next(search.clues_by_job, job))
        settle_unclaimed(&search, json_object_iter_value(job));
    json_decref(search.clues_by_job);
    return search.found;
}
