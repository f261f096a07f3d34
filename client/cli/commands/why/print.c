/* Puts an explanation into words. */
#include "client/cli/commands/why/print.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>

#include "client/cli/clock.h"
#include "client/cli/errors.h"
#include "client/cli/output/describe.h"
#include "client/cli/output/fixed_text.h"
#include "client/cli/output/json.h"
#include "client/cli/output/json_records.h"
#include "client/cli/owner.h"
#include "proto/rules.h"
#include "proto/text.h"

enum { EVENTS_SHOWN_MAX = 16 };

static const char *const outcome_names[] = {
    [WHY_EXCLUDED] = "excluded",   [WHY_REMOVED] = "removed",   [WHY_LEFT] = "left",
    [WHY_STILL_IN] = "in",         [WHY_STAYED] = "stayed",     [WHY_NOT_JOINED] = "not_joined",
    [WHY_NO_MEMBER] = "no_member", [WHY_NO_GROUP] = "no_group", [WHY_FORGOTTEN] = "forgotten",
};

static const struct {
    const char *name; /* in JSON */
    const char *text; /* for people */
} recoveries[] = {
    [RECOVERY_DONE] = {"done", "done"},
    [RECOVERY_UNDER_WAY] = {"under_way", "under way"},
    [RECOVERY_DEFERRED] = {"deferred", "none was needed then, since members were leaving"},
    [RECOVERY_FAILED] = {"failed", "the group failed"},
    [RECOVERY_ENDED] = {"ended", "the group ended first"},
    [RECOVERY_FORGOTTEN] = {"forgotten", "its events are no longer kept"},
};

static struct fixed_text describe_summary(const struct why_explanation *why)
{
    struct fixed_text who = text_format("member %" PRIu32, why->id);
    if (why->event && why->event->member)
        who = describe_member(why->event->member);
    struct fixed_text label =
        why->has_owner ? owner_label(why->uid, why->group) : text_format("%s", why->group);
    const char *group = label.text;
    switch (why->outcome) {
    case WHY_EXCLUDED:
        return text_format("%s was excluded from %s", who.text, group);
    case WHY_REMOVED:
        return text_format("%s was removed from %s by plan", who.text, group);
    case WHY_LEFT:
        return text_format("%s left %s by itself", who.text, group);
    case WHY_STILL_IN:
        return text_format("%s is still in %s; see 'regroup status %s'", who.text, group, group);
    case WHY_STAYED:
        return text_format("%s stayed in %s until the group %s", who.text, group,
                           why->event ? describe_event(why->event).text : "was over");
    case WHY_NOT_JOINED:
        return text_format("%s has not joined %s, which is still forming", who.text, group);
    case WHY_NO_MEMBER:
        return text_format("%s never had a %s: its ids are 0 to %" PRIu32, group, who.text,
                           why->id_count - 1);
    case WHY_NO_GROUP:
        return text_format("the daemon knows of no group named %s that you can see", group);
    default:
        return text_format("if %s had a %s, its events are no longer kept; the daemons' logs may have them",
                           group, who.text);
    }
}

static void print_other_departures(const struct why_explanation *why)
{
    size_t others = why->departures.count - 1;
    size_t shown = 0;
    printf("  with it:%s\n", others == 0 ? " no other member" : "");
    for (size_t i = 0; i < why->departures.count && shown < EVENTS_SHOWN_MAX; i++) {
        if (why->departures.events[i] == why->event)
            continue;
        printf("    %s\n", describe_event(why->departures.events[i]).text);
        shown++;
    }
    if (others > EVENTS_SHOWN_MAX)
        printf("    %zu more; see --json\n", others - EVENTS_SHOWN_MAX);
}

static void print_recovery(const struct why_explanation *why)
{
    bool untimed = why->recovery == RECOVERY_DONE && !why->timing;
    printf("  recovery: %s%s\n", recoveries[why->recovery].text,
           untimed ? ", but its times were not recorded" : "");
    size_t count = why->recovery_events.count;
    size_t first = 0;
    if (count > EVENTS_SHOWN_MAX) {
        first = count - EVENTS_SHOWN_MAX;
        printf("    %zu earlier; see --json\n", first);
    }
    for (size_t i = first; i < count; i++) {
        const Rg__Event *event = why->recovery_events.events[i];
        double since_departure_ms = ((double)event->time_us - (double)why->event->time_us) / 1e3;
        printf("    %+.1f ms, epoch %" PRIu32 ": %s\n", since_departure_ms, event->epoch,
               describe_event(event).text);
    }
}

void explanation_print_text(const struct why_explanation *why, int64_t now_us)
{
    if (!explanation_is_known(why)) {
        print_error("%s", describe_summary(why).text);
        return;
    }
    puts(describe_summary(why).text);
    const Rg__Event *event = why->event;
    if (!event)
        return;
    printf("  time: %s (%s), at step %" PRIu64 ", epoch %" PRIu32 "\n", timestamp_local(event->time_us).text,
           describe_age(event->time_us, now_us).text, event->step, event->epoch);
    if (!explanation_has_recovery(why))
        return;
    printf("  rule: %s. %s\n", rule_name(event->rule), rule_meaning(event->rule));
    printf("  limit: %s\n", describe_limit(event->limit).text);
    puts(text_format("  evidence: %s", event->detail).text);
    print_other_departures(why);
    if (why->lost)
        printf("  lost time: %s, for %s\n", describe_lost_time(why->lost->lost_time).text,
               describe_member_count(why->lost->lost_time->size).text);
    print_recovery(why);
}

static json_t *json_from_span(struct event_span span, const Rg__Event *left_out)
{
    json_t *list = allocated(json_array());
    for (size_t i = 0; i < span.count; i++)
        if (span.events[i] != left_out)
            json_append(list, json_from_event(span.events[i]));
    return list;
}

void explanation_print_json(const struct why_explanation *why)
{
    json_t *event = why->event ? json_from_event(why->event) : NULL;
    json_t *lost = why->lost ? json_from_event(why->lost) : NULL;
    const char *meaning = NULL;
    json_t *recovery = NULL;
    if (explanation_has_recovery(why)) {
        assert(why->event);
        meaning = rule_meaning(why->event->rule);
        recovery = allocated(json_pack("{ss so}", "state", recoveries[why->recovery].name, "events",
                                       json_from_span(why->recovery_events, NULL)));
    }
    json_t *object = allocated(json_pack("{ss sI ss ss so? ss? so so? so?}", "group", why->group, "member",
                                         (json_int_t)why->id, "outcome", outcome_names[why->outcome],
                                         "summary", describe_summary(why).text, "event", event, "meaning",
                                         meaning, "with", json_from_span(why->departures, why->event),
                                         "recovery", recovery, "lost_time", lost));
    if (why->has_owner)
        json_put_owner(object, why->uid);
    json_print(object);
}
