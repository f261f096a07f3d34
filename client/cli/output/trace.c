/* Each group has a track. A recovery is a slice with its phases nested in it, and any other event is an
 * instant. Lost time is such a slice too, on a second track, since its phases and a recovery's overlap. */
#include "client/cli/output/trace.h"

#include <inttypes.h>
#include <sys/param.h>

#include "client/cli/errors.h"
#include "client/cli/output/fixed_text.h"
#include "client/cli/output/json.h"
#include "client/cli/output/json_records.h"
#include "client/cli/owner.h"
#include "proto/lost_time.h"
#include "proto/rules.h"
#include "proto/text.h"

/* The format has only processes and their threads, so each group is a thread of this one. Thread numbers
 * begin above it, since a viewer takes an equal number for the main thread. */
enum { PROCESS = 1, FIRST_TRACK = 2 };

/* The format's types of record. */
#define METADATA "M"
#define SLICE "X"
#define INSTANT "i"

#define TIME_US_MAX (INT64_MAX / 1000) /* viewers count nanoseconds */

/* Consumes the details, which may be NULL. Returns the record, which the trace owns. */
static json_t *add_record(struct event_trace *trace, const char *type, json_int_t track, const char *name,
                          json_t *details)
{
    json_t *record = allocated(json_pack("{ss si sI ss so*}", "ph", type, "pid", PROCESS, "tid", track,
                                         "name", name, "args", details));
    json_append(trace->records, record);
    return record;
}

static json_int_t number_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static int64_t bounded(uint64_t us)
{
    return us < TIME_US_MAX ? (int64_t)us : TIME_US_MAX;
}

void trace_init(struct event_trace *trace)
{
    *trace = (struct event_trace){.records = allocated(json_array()), .tracks = allocated(json_object())};
    add_record(trace, METADATA, PROCESS, "process_name", json_pack("{ss}", "name", "regroup"));
}

void trace_free(struct event_trace *trace)
{
    json_decref(trace->records);
    json_decref(trace->tracks);
}

static json_t *track_of(struct event_trace *trace, const char *group)
{
    struct fixed_text name = text_format("%s", group);
    if (!json_object_get(trace->tracks, name.text)) {
        json_int_t number = FIRST_TRACK + (json_int_t)json_object_size(trace->tracks);
        json_put(trace->tracks, name.text, json_pack("{sI}", "number", number));
        add_record(trace, METADATA, number, "thread_name", json_pack("{ss}", "name", name.text));
    }
    return json_object_get(trace->tracks, name.text);
}

/* Returns where it ends. */
static int64_t add_slice(struct event_trace *trace, const json_t *track, const char *name, int64_t start_us,
                         int64_t duration_us, json_t *details)
{
    json_t *record = add_record(trace, SLICE, number_at(track, "number"), name, details);
    json_put(record, "cat", json_string("recovery"));
    json_put(record, "ts", json_integer(start_us));
    json_put(record, "dur", json_integer(duration_us));
    return start_us + duration_us;
}

static void add_recovery(struct event_trace *trace, json_t *track, const Rg__Event *event)
{
    int64_t fence_us = bounded(event->timing->fence_us);
    int64_t decide_us = bounded(event->timing->decide_us);
    int64_t rebuild_us = bounded(event->timing->rebuild_us);
    int64_t total_us = fence_us + decide_us + rebuild_us;
    /* Times come from a wall clock, which can step, and viewers drop slices that overlap. */
    int64_t start_us = bounded((uint64_t)event->time_us) - total_us;
    int64_t previous_end_us = bounded(number_at(track, "end_us"));
    int64_t at_us = MAX(start_us, previous_end_us);
    add_slice(trace, track, "recovery", at_us, total_us, json_from_event(event));
    at_us = add_slice(trace, track, "fence", at_us, fence_us, NULL);
    at_us = add_slice(trace, track, "decide", at_us, decide_us, NULL);
    at_us = add_slice(trace, track, "rebuild", at_us, rebuild_us, NULL);
    json_put(track, "end_us", json_integer(at_us));
}

/* A phase that came twice, as with a second failure, is shown in one piece. */
static void add_lost_time(struct event_trace *trace, json_t *track, const Rg__Event *event)
{
    int64_t durations_us[LOST_PHASE_COUNT];
    int64_t total_us = 0;
    for (enum lost_phase phase = 0; phase < LOST_PHASE_COUNT; phase++) {
        durations_us[phase] = bounded(lost_time_phase_us(event->lost_time, phase));
        total_us += durations_us[phase];
    }
    int64_t at_us = MAX(bounded((uint64_t)event->time_us) - total_us, bounded(number_at(track, "end_us")));
    add_slice(trace, track, "lost time", at_us, total_us, json_from_event(event));
    for (enum lost_phase phase = 0; phase < LOST_PHASE_COUNT; phase++)
        if (durations_us[phase] > 0)
            at_us = add_slice(trace, track, lost_phase_name(phase), at_us, durations_us[phase], NULL);
    json_put(track, "end_us", json_integer(at_us));
}

static struct fixed_text describe_label(const Rg__Event *event)
{
    const char *kind = event_kind_name(event->kind);
    if (!event->member)
        return text_format("%s", kind);
    if (event->kind != RG__EVENT__KIND__EXCLUDED && event->kind != RG__EVENT__KIND__REMOVED)
        return text_format("member %" PRIu32 " %s", event->member->id, kind);
    return text_format("member %" PRIu32 " %s: %s", event->member->id, kind, rule_name(event->rule));
}

static void add_instant(struct event_trace *trace, const json_t *track, const Rg__Event *event)
{
    json_t *record = add_record(trace, INSTANT, number_at(track, "number"), describe_label(event).text,
                                json_from_event(event));
    json_put(record, "cat", json_string(event_kind_name(event->kind)));
    json_put(record, "ts", json_integer(bounded((uint64_t)event->time_us)));
    json_put(record, "s", json_string("t")); /* on this track alone */
}

void trace_add(struct event_trace *trace, const Rg__Event *event)
{
    struct fixed_text group = owner_label(event->uid, event->group);
    json_t *track = track_of(trace, group.text);
    if (event->kind == RG__EVENT__KIND__RECOVERED && event->timing)
        add_recovery(trace, track, event);
    else if (event->lost_time)
        add_lost_time(trace, track_of(trace, text_format("%s: lost time", group.text).text), event);
    else
        add_instant(trace, track, event);
}

void trace_print(const struct event_trace *trace)
{
    json_print(json_pack("{sO}", "traceEvents", trace->records));
}
