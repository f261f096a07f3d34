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
    json_t *jobs; /* by uid and name; see job_of */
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

/* Blames the first member that went by a fault of its own. */
static void add_clue(struct incident *failure, json_t *clue)
{
    if (!*failure->node && blames_a_member(clue)) {
        failure->node = field_text(clue, "node");
        failure->cause = field_text(clue, "rule");
    }
    failure->end_us = MAX(failure->end_us, field_time_us(clue, "time"));
    add_evidence(failure, clue);
}

/* As in a lost time, all that befalls a group before its next step is one failure. */
static void settle_unclaimed(struct incident_search *search, json_t *clues)
{
    for (size_t at = 0; at < json_array_size(clues);) {
        json_t *first = json_array_get(clues, at++);
        if (!tells_of_failure(first))
            continue;
        struct incident failure = incident_at(first, INCIDENT_FAILURE);
        add_clue(&failure, first);
        while (at < json_array_size(clues) &&
               field_integer(json_array_get(clues, at), "step") == failure.step)
            add_clue(&failure, json_array_get(clues, at++));
        keep(search, failure);
    }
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
    incident.step = MAX(incident.step, field_integer(loss, "furthest_step")); /* a restart's view is at 0 */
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
    struct incident further = {0}; /* a failure during a restart, if it has a group */
    json_t *unclaimed = allocated(json_array());
    size_t i;
    json_t *clue;
    json_array_foreach (clues, i, clue) {
        if (incident.kind == INCIDENT_RESTART && !further.group && blames_a_member(clue))
            further = incident_at(clue, INCIDENT_FAILURE);
        bool is_no_part_of_the_plan = incident.kind == INCIDENT_PLANNED && tells_of_failure(clue);
        if (field_integer(clue, "epoch") < field_integer(loss, "first_epoch") || is_no_part_of_the_plan)
            json_append(unclaimed, json_incref(clue));
        else if (further.group)
            add_clue(&further, clue);
        else
            add_evidence(&incident, clue);
    }
    settle_unclaimed(search, unclaimed);
    keep(search, incident);
    if (further.group) {
        further.is_during_restart = true;
        keep(search, further);
    }
    json_array_clear(clues);
    json_decref(unclaimed);
}

/* An object with the job's "clues", the "epoch" of its latest event, and any "loss" that is to claim them. */
static json_t *job_of(struct incident_search *search, const json_t *event)
{
    char *key;
    check_allocation(asprintf(&key, "%" JSON_INTEGER_FORMAT " %s", field_integer(event, "uid"),
                              field_text(event, "group")) >= 0);
    if (!json_object_get(search->jobs, key))
        json_put(search->jobs, key, json_pack("{s[]}", "clues"));
    json_t *job = json_object_get(search->jobs, key);
    free(key);
    return job;
}

static void settle_loss(struct incident_search *search, json_t *job)
{
    const json_t *loss = json_object_get(job, "loss");
    if (loss)
        keep_measured(search, json_object_get(job, "clues"), loss);
    json_object_del(job, "loss");
}

/* The epochs of a name's next group start anew, which shows even where its forming has been dropped. */
static bool begins_another_group(const json_t *job, const json_t *event)
{
    return is_kind(event, RG__EVENT__KIND__FORMED) ||
           field_integer(event, "epoch") < field_integer(job, "epoch");
}

static void take_event(struct incident_search *search, json_t *event)
{
    bool is_loss = is_kind(event, RG__EVENT__KIND__LOST_TIME);
    if (!is_loss && !is_evidence(event) && !is_kind(event, RG__EVENT__KIND__FORMED))
        return;
    json_t *job = job_of(search, event);
    json_t *clues = json_object_get(job, "clues");
    /* A view that ends a lost time has its own event, such as the group's failure, after that one. */
    bool is_of_the_same_view =
        is_evidence(event) && field_integer(event, "epoch") == field_integer(job, "epoch") &&
        field_time_us(event, "time") == field_time_us(json_object_get(job, "loss"), "time");
    if (!is_of_the_same_view)
        settle_loss(search, job);
    if (begins_another_group(job, event))
        settle_unclaimed(search, clues);
    json_put(job, "epoch", json_integer(field_integer(event, "epoch")));
    if (is_loss)
        json_put(job, "loss", json_incref(event));
    else if (is_evidence(event))
        json_append(clues, json_incref(event));
    if (is_kind(event, RG__EVENT__KIND__FAILED)) {
        settle_loss(search, job);
        settle_unclaimed(search, clues);
    }
}

struct incident_list incidents_find(const struct report_history *history)
{
    struct incident_search search = {.history = history, .jobs = allocated(json_object())};
    search.found.items = allocated(calloc(json_array_size(history->events) + 1, sizeof(struct incident)));
    size_t i;
    json_t *event;
    json_array_foreach (history->events, i, event)
        take_event(&search, event);
    for (void *at = json_object_iter(search.jobs); at; at = json_object_iter_next(search.jobs, at)) {
        json_t *job = json_object_iter_value(at);
        settle_loss(&search, job);
        settle_unclaimed(&search, json_object_get(job, "clues"));
    }
    json_decref(search.jobs);
    return search.found;
}
