#include "client/cli/output/trace.h"

#include <inttypes.h>

#include "client/cli/command.h"
#include "client/cli/output/json.h"
#include "client/cli/output/phrase.h"
#include "proto/text.h"

/* The format has only processes and their threads, so each group is a thread of this one. Thread numbers
 * begin above it, since a viewer takes an equal number for the main thread. */
enum { PROCESS = 1, FIRST_TRACK = 2 };

#define TIME_US_MAX (INT64_MAX / 1000) /* viewers count nanoseconds */

/* Consumes the details, which may be NULL. Returns the record, which the trace owns. */
static json_t *add_record(struct trace *trace, const char *type, json_int_t track, const char *name,
                          json_t *details)
{
    json_t *record = allocated(json_pack("{ss si sI ss so*}", "ph", type, "pid", PROCESS, "tid", track,
                                         "name", name, "args", details));
    return allocated(json_array_append_new(trace->records, record) == 0 ? record : NULL);
}

static void set(json_t *object, const char *key, json_t *value)
{
    allocated(json_object_set_new(object, key, value) == 0 ? object : NULL);
}

static json_int_t number_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static int64_t bounded(uint64_t us)
{
    return us < TIME_US_MAX ? (int64_t)us : TIME_US_MAX;
}

void trace_init(struct trace *trace)
{
    *trace = (struct trace){allocated(json_array()), allocated(json_object())};
    add_record(trace, "M", PROCESS, "process_name", json_pack("{ss}", "name", "regroup"));
}

void trace_free(struct trace *trace)
{
    json_decref(trace->records);
    json_decref(trace->tracks);
}

static json_t *track_of(struct trace *trace, const char *group)
{
    struct phrase name = phrase_format("%s", group);
    if (!json_object_get(trace->tracks, name.text)) {
        json_int_t number = FIRST_TRACK + (json_int_t)json_object_size(trace->tracks);
        set(trace->tracks, name.text, json_pack("{sI}", "number", number));
        add_record(trace, "M", number, "thread_name", json_pack("{ss}", "name", name.text));
    }
    return json_object_get(trace->tracks, name.text);
}

/* Returns where it ends. */
static int64_t add_slice(struct trace *trace, const json_t *track, const char *name, int64_t start_us,
                         int64_t duration_us, json_t *details)
{
    json_t *record = add_record(trace, "X", number_at(track, "number"), name, details);
    set(record, "cat", json_string("recovery"));
    set(record, "ts", json_integer(start_us));
    set(record, "dur", json_integer(duration_us));
    return start_us + duration_us;
}

static void add_recovery(struct trace *trace, json_t *track, const Rg__Event *event)
{
    int64_t fence_us = bounded(event->timing->fence_us), decide_us = bounded(event->timing->decide_us);
    int64_t rebuild_us = bounded(event->timing->rebuild_us), total_us = fence_us + decide_us + rebuild_us;
    /* Times come from a wall clock, which can step, and viewers drop slices that overlap. */
    int64_t at_us = bounded((uint64_t)event->time_us) - total_us,
            free_us = bounded(number_at(track, "end_us"));
    at_us = at_us > free_us ? at_us : free_us;
    add_slice(trace, track, "recovery", at_us, total_us, json_from_event(event));
    at_us = add_slice(trace, track, "fence", at_us, fence_us, NULL);
    at_us = add_slice(trace, track, "decide", at_us, decide_us, NULL);
    at_us = add_slice(trace, track, "rebuild", at_us, rebuild_us, NULL);
    set(track, "end_us", json_integer(at_us));
}

static struct phrase phrase_label(const Rg__Event *event)
{
    const char *kind = event_kind_name(event->kind);
    if (!event->member)
        return phrase_format("%s", kind);
    if (event->kind != RG__EVENT__KIND__EXCLUDED && event->kind != RG__EVENT__KIND__REMOVED)
        return phrase_format("member %" PRIu32 " %s", event->member->id, kind);
    return phrase_format("member %" PRIu32 " %s: %s", event->member->id, kind, rule_name(event->rule));
}

static void add_instant(struct trace *trace, const json_t *track, const Rg__Event *event)
{
    json_t *record =
        add_record(trace, "i", number_at(track, "number"), phrase_label(event).text, json_from_event(event));
    set(record, "cat", json_string(event_kind_name(event->kind)));
    set(record, "ts", json_integer(bounded((uint64_t)event->time_us)));
    set(record, "s", json_string("t")); /* on this track alone */
}

void trace_add(struct trace *trace, const Rg__Event *event)
{
    json_t *track = track_of(trace, event->group);
    if (event->kind == RG__EVENT__KIND__RECOVERED && event->timing)
        add_recovery(trace, track, event);
    else
        add_instant(trace, track, event);
}

void trace_print(const struct trace *trace)
{
    json_print(json_pack("{sO}", "traceEvents", trace->records));
}
