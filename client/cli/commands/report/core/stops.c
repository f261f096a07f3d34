#include "client/cli/commands/report/core/stops.h"

#include <string.h>

#include "client/cli/errors.h"
#include "client/cli/output/fixed_text.h"
#include "client/cli/output/json.h"
#include "proto/rules.h"
#include "proto/text.h"

/* A scheduler signals the members together with their task, so they may die before its note is stored. After
 * it they may take long, to write a checkpoint. But a job of several tasks can outlive the signal to one. */
#define BEFORE_THE_NOTE_US INT64_C(2000000)
#define AFTER_THE_NOTE_US INT64_C(300000000)

static struct fixed_text key_of(json_int_t uid, const char *group)
{
    return text_format("%" JSON_INTEGER_FORMAT " %s", uid, group);
}

static void add_period(json_t *periods, const char *job, int64_t note_us)
{
    if (!json_object_get(periods, job))
        json_put(periods, job, json_array());
    json_append(json_object_get(periods, job),
                json_pack("{sI sI}", "from", (json_int_t)(note_us - BEFORE_THE_NOTE_US), "to",
                          (json_int_t)(note_us + AFTER_THE_NOTE_US)));
}

/* The job's next group is not being stopped. */
static void end_periods(json_t *of_job, int64_t formed_us)
{
    for (size_t i = json_array_size(of_job); i > 0; i--) {
        json_t *period = json_array_get(of_job, i - 1);
        if (field_integer(period, "to") <= formed_us)
            return;
        json_put(period, "to", json_integer(formed_us));
    }
}

/* By job, the periods in which it was being stopped. */
static json_t *find_periods(const struct report_history *history)
{
    json_t *periods = allocated(json_object());
    size_t i;
    json_t *event;
    json_array_foreach (history->events, i, event) {
        struct fixed_text job = key_of(field_integer(event, "uid"), field_text(event, "group"));
        if (json_is_true(json_object_get(event, "signalled")))
            add_period(periods, job.text, field_time_us(event, "time"));
        else if (strcmp(field_text(event, "kind"), event_kind_name(RG__EVENT__KIND__FORMED)) == 0)
            end_periods(json_object_get(periods, job.text), field_time_us(event, "time"));
    }
    return periods;
}

static bool is_within(const json_t *of_job, int64_t time_us)
{
    size_t i;
    const json_t *period;
    json_array_foreach (of_job, i, period)
        if (field_integer(period, "from") <= time_us && time_us < field_integer(period, "to"))
            return true;
    return false;
}

/* A signal ends a process, or makes it raise. It does not take a node or a GPU away. */
static bool may_come_of_a_signal(const struct incident *incident)
{
    return incident->kind == INCIDENT_FAILURE &&
           (strcmp(incident->cause, rule_name(RG__RULE__RULE_DIED)) == 0 ||
            strcmp(incident->cause, rule_name(RG__RULE__RULE_GAVE_UP)) == 0);
}

void stops_excuse(const struct report_history *history, struct incident_list *incidents)
{
    json_t *periods = find_periods(history);
    for (size_t i = 0; i < incidents->count; i++) {
        struct incident *incident = &incidents->items[i];
        /* A failure from before the signal stays one, even if the job was stopped before it had recovered. */
        int64_t began_us =
            incident->evidence_count ? field_time_us(incident->evidence[0], "time") : incident->end_us;
        if (may_come_of_a_signal(incident) &&
            is_within(json_object_get(periods, key_of(incident->uid, incident->group).text), began_us)) {
            incident->kind = INCIDENT_PLANNED;
            incident->cause = "stopped";
            incident->node = "";
        }
    }
    json_decref(periods);
}
