/* Puts the period, the tables and the timeline together. */
#include "client/cli/commands/report/core/document.h"

#include <stdlib.h>
#include <sys/param.h>

#include "client/cli/commands/report/core/stops.h"
#include "client/cli/commands/report/core/totals.h"
#include "client/cli/output/fixed_text.h"
#include "client/cli/output/json.h"

struct history_survey {
    int64_t oldest_us; /* 0 if there is no event */
    int64_t newest_us;
    bool has_several_owners;
};

static struct history_survey survey_history(const struct report_history *history)
{
    struct history_survey survey = {0};
    size_t i;
    json_t *event;
    json_array_foreach (history->events, i, event) {
        int64_t time_us = field_time_us(event, "time");
        survey.oldest_us = i == 0 ? time_us : MIN(survey.oldest_us, time_us);
        survey.newest_us = MAX(survey.newest_us, time_us);
        if (field_integer(event, "uid") != field_integer(json_array_get(history->events, 0), "uid"))
            survey.has_several_owners = true;
    }
    return survey;
}

static json_t *json_from_time(int64_t time_us)
{
    return json_string(timestamp_utc(time_us).text);
}

static json_t *json_from_incident(const struct incident *incident, bool with_owner)
{
    static const char *const kinds[] = {
        [INCIDENT_FAILURE] = "failure", [INCIDENT_RESTART] = "restart", [INCIDENT_PLANNED] = "planned"};
    json_t *object = json_object();
    json_put(object, "time", json_from_time(incident->start_us));
    json_put(object, "kind", json_string(kinds[incident->kind]));
    incident_put_job(object, incident, with_owner);
    json_put(object, "step", json_integer(incident->step));
    json_put(object, "cause", json_from_text(incident->cause));
    json_put(object, "node", *incident->node ? json_from_text(incident->node) : json_null());
    if (incident->is_during_restart)
        json_put(object, "during_restart", json_true());
    if (incident->is_measured) {
        json_t *phases = json_object();
        for (enum lost_phase phase = 0; phase < LOST_PHASE_COUNT; phase++)
            json_put(phases, lost_phase_name(phase), json_real(incident->phases_ms[phase]));
        json_put(object, "size", json_integer(incident->size));
        json_put(object, "lost_ms", json_real(incident->lost_ms));
        json_put(object, "lost_gpu_ms", json_real(incident_gpu_ms(incident)));
        json_put(object, "phases_ms", phases);
    }
    json_t *evidence = json_array();
    for (size_t i = 0; i < incident->evidence_count; i++)
        json_append(evidence, json_incref(incident->evidence[i]));
    json_put(object, "evidence", evidence);
    json_put(object, "evidence_omitted", json_integer((json_int_t)incident->evidence_omitted));
    return object;
}

static json_t *json_from_timeline(struct incident_list incidents, bool with_owners)
{
    json_t *timeline = json_array();
    incidents_by_time(incidents);
    for (size_t i = 0; i < incidents.count; i++)
        json_append(timeline, json_from_incident(&incidents.items[i], with_owners));
    return timeline;
}

static void add_note(json_t *notes, struct fixed_text note)
{
    json_append(notes, json_string(note.text));
}

/* What the figures leave out. */
static json_t *json_from_gaps(const struct report_history *history, struct history_survey survey,
                              size_t unmeasured)
{
    json_t *notes = json_array();
    struct timestamp_text oldest = timestamp_utc(survey.oldest_us);
    if (history->has_forgotten)
        add_note(
            notes,
            text_format(
                "The daemon has dropped old events, so the early part of this period may be incomplete."));
    if (json_array_size(history->events) == 0)
        add_note(notes, text_format("The history has no events%s.", history->group ? " of this group" : ""));
    else if (history->since_us && survey.oldest_us > history->since_us)
        add_note(notes, text_format("The history does not reach back to the start of this period: its first "
                                    "event is of %.10s %.8s UTC.",
                                    oldest.text, oldest.text + sizeof "2031-05-17"));
    if (unmeasured > 0)
        add_note(notes,
                 text_format("The sums lack the time of %zu failure%s that the daemon has not measured, "
                             "as when a recovery is still under way.",
                             unmeasured, plural_s(unmeasured)));
    if (history->skipped_lines > 0)
        add_note(notes, text_format("The file has %zu line%s that could not be read as a record.",
                                    history->skipped_lines, plural_s(history->skipped_lines)));
    return notes;
}

json_t *document_from_history(const struct report_history *history)
{
    struct history_survey survey = survey_history(history);
    struct incident_list all = incidents_by_time(incidents_find(history));
    stops_excuse(history, &all);
    int64_t until_us = MAX(MAX(history->read_us, survey.newest_us), history->since_us);
    int64_t from_us = history->since_us ? history->since_us : survey.oldest_us ? survey.oldest_us : until_us;
    if (!history->since_us && all.count > 0)
        from_us = MIN(from_us, all.items->start_us);

    struct incident_list planned = incidents_select(all, true);
    json_t *changes = totals_sum(planned);
    json_put(changes, "by_cause", totals_by_cause(planned));

    struct incident_list unplanned = incidents_select(all, false);
    json_t *failures = totals_sum(unplanned);
    json_put(failures, "by_node", totals_by_node(unplanned));
    json_put(failures, "by_cause", totals_by_cause(unplanned));
    json_put(failures, "by_phase", totals_by_phase(unplanned));
    json_put(failures, "by_job", totals_by_job(unplanned, survey.has_several_owners));
    json_put(failures, "by_interval", totals_by_interval(unplanned, from_us, until_us));

    json_t *document = json_object();
    json_put(document, "from", json_from_time(from_us));
    json_put(document, "until", json_from_time(until_us));
    json_put(document, "group", history->group ? json_from_text(history->group) : json_null());
    json_put(document, "first_event", survey.oldest_us ? json_from_time(survey.oldest_us) : json_null());
    json_put(document, "events_dropped", json_boolean(history->has_forgotten));
    json_put(document, "notes",
             json_from_gaps(history, survey, (size_t)field_integer(failures, "unmeasured")));
    json_put(document, "failures", failures);
    json_put(document, "planned", changes);
    json_put(document, "offenders", totals_offenders(unplanned));
    json_put(document, "timeline", json_from_timeline(all, survey.has_several_owners));
    free(all.items);
    return document;
}
