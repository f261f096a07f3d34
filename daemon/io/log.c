/* Filters lines by their level, and words each event both as a line and as fields for the journal. */
#include "daemon/io/log.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "daemon/io/log_sink.h"
#include "proto/lost_time.h"
#include "proto/rules.h"
#include "proto/text.h"

enum { LINE_BYTES_MAX = 2048, FIELDS_BYTES_MAX = 4096 };

static _Atomic enum log_level threshold = LOG_LEVEL_INFO;

const char *log_level_name(enum log_level level)
{
    static const char *const names[LOG_LEVEL_COUNT] = {"error", "warning", "info"};
    return names[level];
}

void log_set_level(enum log_level level)
{
    threshold = level;
}

/* So that no text can start a line or a field of its own, or steer a terminal. */
__attribute__((format(printf, 2, 0))) static void format_plain(char out[LINE_BYTES_MAX], const char *format,
                                                               va_list arguments)
{
    char raw[LINE_BYTES_MAX];
    vsnprintf(raw, sizeof raw, format, arguments);
    text_copy_printable(out, LINE_BYTES_MAX, raw);
}

void log_line(enum log_level level, const char *format, ...)
{
    if (level > threshold)
        return;
    int callers_errno = errno;
    char text[LINE_BYTES_MAX];
    va_list arguments;
    va_start(arguments, format);
    format_plain(text, format, arguments);
    va_end(arguments);
    log_sink_write(level, text, "");
    if (level == LOG_LEVEL_ERROR) /* it may be the daemon's last act */
        log_sink_flush();
    errno = callers_errno;
}

__attribute__((format(printf, 2, 3))) static void add_field(char fields[FIELDS_BYTES_MAX], const char *format,
                                                            ...)
{
    char field[LINE_BYTES_MAX];
    va_list arguments;
    va_start(arguments, format);
    format_plain(field, format, arguments);
    va_end(arguments);
    size_t used = strlen(fields);
    snprintf(fields + used, FIELDS_BYTES_MAX - used, "REGROUP_%s\n", field);
}

static uint64_t recovery_us(const Rg__Timing *timing)
{
    return timing->fence_us + timing->decide_us + timing->rebuild_us;
}

static void list_fields(const Rg__Event *event, char fields[FIELDS_BYTES_MAX])
{
    add_field(fields, "EVENT=%s", event_kind_name(event->kind));
    add_field(fields, "GROUP=%s", event->group);
    add_field(fields, "UID=%" PRIu32, event->uid);
    add_field(fields, "EPOCH=%" PRIu32, event->epoch);
    add_field(fields, "STEP=%" PRIu64, event->step);
    add_field(fields, "SIZE=%" PRIu32, event->size);
    if (event->member) {
        add_field(fields, "MEMBER=%" PRIu32, event->member->id);
        add_field(fields, "NODE=%s", event->member->node);
        add_field(fields, "PID=%" PRIu32, event->member->pid);
        add_field(fields, "RULE=%s", rule_name(event->rule));
    } else if (event->timing) {
        add_field(fields, "METHOD=%s", method_name(event->method));
        add_field(fields, "RECOVERY_US=%" PRIu64, recovery_us(event->timing));
    } else if (event->lost_time) {
        add_field(fields, "LOST_US=%" PRIu64, lost_time_total_us(event->lost_time));
        add_field(fields, "CAUSE=%s", lost_time_cause(event->lost_time));
        add_field(fields, "NODE=%s", event->lost_time->node);
    }
    if (*event->detail)
        add_field(fields, "DETAIL=%s", event->detail);
}

static void describe(const Rg__Event *event, char text[LINE_BYTES_MAX])
{
    char about[256] = "";
    if (event->member)
        snprintf(about, sizeof about, " member=%" PRIu32 " node=%s pid=%" PRIu32 " rule=%s",
                 event->member->id, event->member->node, event->member->pid, rule_name(event->rule));
    else if (event->timing)
        snprintf(about, sizeof about, " method=%s recovery_ms=%.3f", method_name(event->method),
                 (double)recovery_us(event->timing) / 1000);
    else if (event->lost_time)
        snprintf(about, sizeof about, " lost_ms=%.3f cause=%s node=%s",
                 (double)lost_time_total_us(event->lost_time) / 1000, lost_time_cause(event->lost_time),
                 event->lost_time->node);
    char raw[LINE_BYTES_MAX];
    snprintf(raw, sizeof raw,
             "%s group=%s uid=%" PRIu32 " epoch=%" PRIu32 " step=%" PRIu64 " size=%" PRIu32 "%s%s%s",
             event_kind_name(event->kind), event->group, event->uid, event->epoch, event->step, event->size,
             about, *event->detail ? ": " : "", event->detail);
    text_copy_printable(text, LINE_BYTES_MAX, raw);
}

void log_event(const Rg__Event *event)
{
    bool is_trouble = event->kind == RG__EVENT__KIND__EXCLUDED || event->kind == RG__EVENT__KIND__FAILED;
    enum log_level level = is_trouble ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO;
    if (level > threshold)
        return;
    char text[LINE_BYTES_MAX];
    char fields[FIELDS_BYTES_MAX] = "";
    describe(event, text);
    list_fields(event, fields);
    log_sink_write(level, text, fields);
}
