#include "client/cli/commands/why/answer.h"

#include <inttypes.h>
#include <stdio.h>

#include "client/cli/clock.h"
#include "client/cli/command.h"
#include "client/cli/output/json.h"
#include "client/cli/output/phrase.h"
#include "proto/text.h"

enum { EVENTS_SHOWN_MAX = 16 };

static const char *const outcome_names[] = {
    [OUTCOME_EXCLUDED] = "excluded",   [OUTCOME_REMOVED] = "removed",
    [OUTCOME_LEFT] = "left",           [OUTCOME_IN] = "in",
    [OUTCOME_STAYED] = "stayed",       [OUTCOME_NOT_JOINED] = "not_joined",
    [OUTCOME_NO_MEMBER] = "no_member", [OUTCOME_NO_GROUP] = "no_group",
    [OUTCOME_FORGOTTEN] = "forgotten",
};

static const struct {
    const char *name, *text;
} recoveries[] = {
    [RECOVERY_DONE] = {"done", "done"},
    [RECOVERY_UNDER_WAY] = {"under_way", "under way"},
    [RECOVERY_DEFERRED] = {"deferred", "none was needed then, since members were leaving"},
    [RECOVERY_FAILED] = {"failed", "the group failed"},
    [RECOVERY_ENDED] = {"ended", "the group ended first"},
};

bool answer_is_known(const struct fate *fate)
{
    return fate->outcome != OUTCOME_NO_MEMBER && fate->outcome != OUTCOME_NO_GROUP &&
           fate->outcome != OUTCOME_FORGOTTEN;
}

static struct phrase phrase_summary(const struct fate *fate)
{
    struct phrase who = fate->event && fate->event->member ? phrase_who(fate->event->member)
                                                           : phrase_format("member %" PRIu32, fate->id);
    const char *group = fate->group;
    switch (fate->outcome) {
    case OUTCOME_EXCLUDED:
        return phrase_format("%s was excluded from %s", who.text, group);
    case OUTCOME_REMOVED:
        return phrase_format("%s was removed from %s by plan", who.text, group);
    case OUTCOME_LEFT:
        return phrase_format("%s left %s by itself", who.text, group);
    case OUTCOME_IN:
        return phrase_format("%s is still in %s; see 'regroup status %s'", who.text, group, group);
    case OUTCOME_STAYED:
        return phrase_format("%s stayed in %s until the group %s", who.text, group,
                             fate->event ? phrase_event(fate->event).text : "was over");
    case OUTCOME_NOT_JOINED:
        return phrase_format("%s has not joined %s, which is still forming", who.text, group);
    case OUTCOME_NO_MEMBER:
        return phrase_format("%s never had a %s: its ids are 0 to %" PRIu32, group, who.text, fate->ids - 1);
    case OUTCOME_NO_GROUP:
        return phrase_format("the daemon knows of no group of yours named %s", group);
    default:
        return phrase_format("if %s had a %s, its events are no longer kept; the daemons' logs may have them",
                             group, who.text);
    }
}

static void print_companions(const struct fate *fate)
{
    size_t others = fate->departures.count - 1, shown = 0;
    printf("  with it:%s\n", others == 0 ? " nobody" : "");
    for (size_t i = 0; i < fate->departures.count; i++)
        if (fate->departures.events[i] != fate->event && shown++ < EVENTS_SHOWN_MAX)
            printf("    %s\n", phrase_event(fate->departures.events[i]).text);
    if (others > EVENTS_SHOWN_MAX)
        printf("    %zu more; see --json\n", others - EVENTS_SHOWN_MAX);
}

static void print_recovery(const struct fate *fate)
{
    bool untimed = fate->recovery == RECOVERY_DONE && !fate->timing;
    printf("  recovery: %s%s\n", recoveries[fate->recovery].text,
           untimed ? ", but its times were not recorded" : "");
    size_t count = fate->phases.count, first = count > EVENTS_SHOWN_MAX ? count - EVENTS_SHOWN_MAX : 0;
    if (first > 0)
        printf("    %zu earlier; see --json\n", first);
    for (size_t i = first; i < count; i++) {
        const Rg__Event *event = fate->phases.events[i];
        printf("    %+.1f ms, epoch %" PRIu32 ": %s\n",
               ((double)event->time_us - (double)fate->event->time_us) / 1e3, event->epoch,
               phrase_event(event).text);
    }
}

void answer_print_text(const struct fate *fate, int64_t now_us)
{
    if (!answer_is_known(fate)) {
        complain("%s", phrase_summary(fate).text);
        return;
    }
    puts(phrase_summary(fate).text);
    const Rg__Event *event = fate->event;
    if (!event)
        return;
    printf("  time: %s (%s), at step %" PRIu64 ", epoch %" PRIu32 "\n", timestamp_local(event->time_us).text,
           phrase_age(event->time_us, now_us).text, event->step, event->epoch);
    if (!fate_was_imposed(fate))
        return;
    printf("  rule: %s. %s\n", rule_name(event->rule), rule_meaning(event->rule));
    printf("  limit: %s\n", phrase_limit(event->limit).text);
    puts(phrase_format("  evidence: %s", event->detail).text);
    print_companions(fate);
    print_recovery(fate);
}

static json_t *json_from_span(struct event_span span, const Rg__Event *left_out)
{
    json_t *list = allocated(json_array());
    for (size_t i = 0; i < span.count; i++)
        if (span.events[i] != left_out)
            allocated(json_array_append_new(list, json_from_event(span.events[i])) == 0 ? list : NULL);
    return list;
}

void answer_print_json(const struct fate *fate)
{
    bool imposed = fate_was_imposed(fate);
    json_t *recovery = NULL;
    if (imposed)
        recovery = allocated(json_pack("{ss so}", "state", recoveries[fate->recovery].name, "events",
                                       json_from_span(fate->phases, NULL)));
    json_print(json_pack("{ss sI ss ss so? ss? so so?}", "group", fate->group, "member", (json_int_t)fate->id,
                         "outcome", outcome_names[fate->outcome], "summary", phrase_summary(fate).text,
                         "event", fate->event ? json_from_event(fate->event) : NULL, "meaning",
                         imposed ? rule_meaning(fate->event->rule) : NULL, "with",
                         json_from_span(fate->departures, fate->event), "recovery", recovery));
}
