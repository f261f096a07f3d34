/* Lays the document out as a headline, tables and a timeline. */
#include "client/cli/commands/report/text.h"

#include <string.h>
#include <sys/param.h>

#include "client/cli/commands/report/core/history.h"
#include "client/cli/output/describe.h"

enum { TABLE_ROWS_SHOWN = 10, TIMELINE_ROWS_SHOWN = 20, LABEL_WIDTH_MIN = 16 };

/* The prefix goes before the unit. */
static struct fixed_text format_ms(double ms, const char *prefix)
{
    struct fixed_text span = describe_span((uint64_t)MIN(ms * 1e3 + 0.5, (double)INT64_MAX));
    int digits = (int)strcspn(span.text, " ");
    return text_format("%.*s %s%s", digits, span.text, prefix, span.text + digits + 1);
}

static struct fixed_text format_lost(const json_t *row)
{
    return format_ms(field_number(row, "lost_ms"), "");
}

static struct fixed_text format_lost_gpu(const json_t *row)
{
    return format_ms(field_number(row, "lost_gpu_ms"), "GPU-");
}

static struct fixed_text format_count(const json_t *row, const char *key, const char *noun)
{
    size_t count = (size_t)field_integer(row, key);
    return text_format("%zu %s%s", count, noun, plural_s(count));
}

static struct fixed_text format_time(const json_t *row, const char *key)
{
    return text_format("%.19s", timestamp_local(field_time_us(row, key)).text);
}

static struct fixed_text format_job(const json_t *row)
{
    const char *group = field_text(row, "group");
    if (*field_text(row, "user"))
        return text_format("%s (%s)", group, field_text(row, "user"));
    if (json_object_get(row, "uid"))
        return text_format("%s (uid %" JSON_INTEGER_FORMAT ")", group, field_integer(row, "uid"));
    return text_format("%s", group);
}

static struct fixed_text format_label(const json_t *row, const char *key)
{
    if (strcmp(key, "group") == 0)
        return format_job(row);
    return text_format("%s", *field_text(row, key) ? field_text(row, key) : "(none)");
}

static void print_heading(const struct cli_screen *screen, struct fixed_text heading)
{
    fputc('\n', screen->out);
    screen_coloured(screen, COLOUR_BOLD, heading.text);
    fputc('\n', screen->out);
}

static void print_headline(const json_t *document, const struct cli_screen *screen)
{
    const json_t *failures = json_object_get(document, "failures");
    const json_t *planned = json_object_get(document, "planned");
    const char *group = field_text(document, "group");
    screen_line(screen, "Lost GPU time%s%s from %s to %s", *group ? " of " : "", group,
                format_time(document, "from").text, format_time(document, "until").text);
    screen_line(screen, "  %s: %s", format_count(failures, "count", "failure").text,
                format_lost_gpu(failures).text);
    if (field_integer(planned, "count") > 0)
        screen_line(screen, "  %s: %s", format_count(planned, "count", "planned change").text,
                    format_lost_gpu(planned).text);
    size_t i;
    const json_t *note;
    json_array_foreach (json_object_get(document, "notes"), i, note)
        screen_line(screen, "  note: %s", json_string_value(note));
}

static void print_offenders(const json_t *offenders, const struct cli_screen *screen)
{
    size_t shown = screen_limit(screen, json_array_size(offenders), TABLE_ROWS_SHOWN);
    if (shown > 0)
        print_heading(screen, text_format("REPEAT OFFENDERS"));
    for (size_t at = 0; at < shown; at++) {
        const json_t *row = json_array_get(offenders, at);
        struct fixed_text causes = NO_TEXT;
        size_t i;
        const json_t *cause;
        json_array_foreach (json_object_get(row, "by_cause"), i, cause)
            text_add_to_list(&causes, field_text(cause, "cause"));
        screen_line(screen, "%s: %s in %s, %s (%s)", field_text(row, "node"),
                    format_count(row, "faults", "fault").text, format_count(row, "jobs", "job").text,
                    format_lost_gpu(row).text, causes.text);
        const char *evidence = field_text(row, "last_evidence");
        screen_line(screen, "  last at %s%s%s", format_time(row, "last").text, *evidence ? ": " : "",
                    evidence);
    }
    screen_omitted(screen, "", json_array_size(offenders) - shown);
}

struct sums_table {
    const char *heading;
    const char *rows_key;
    const char *label_key;
    const char *count_heading; /* "" if the rows have no count */
};

static void print_table(const json_t *sums, struct sums_table table, const struct cli_screen *screen)
{
    const json_t *rows = json_object_get(sums, table.rows_key);
    double total_ms = field_number(sums, "lost_gpu_ms");
    size_t shown = screen_limit(screen, json_array_size(rows), TABLE_ROWS_SHOWN);
    if (shown == 0 || (!*table.count_heading && total_ms == 0))
        return;
    int width = LABEL_WIDTH_MIN;
    for (size_t i = 0; i < shown; i++)
        width = MAX(width, (int)strlen(format_label(json_array_get(rows, i), table.label_key).text));
    print_heading(screen, text_format("%-*s  %8s  %10s  %15s  %5s", width, table.heading, table.count_heading,
                                      "LOST", "GPU TIME", "SHARE"));
    for (size_t i = 0; i < shown; i++) {
        const json_t *row = json_array_get(rows, i);
        struct fixed_text count = text_format("%" JSON_INTEGER_FORMAT, field_integer(row, "count"));
        screen_line(screen, "%-*s  %8s  %10s  %15s  %4.0f%%", width, format_label(row, table.label_key).text,
                    *table.count_heading ? count.text : "", format_lost(row).text, format_lost_gpu(row).text,
                    total_ms > 0 ? 100 * field_number(row, "lost_gpu_ms") / total_ms : 0);
    }
    screen_omitted(screen, "", json_array_size(rows) - shown);
}

static void print_incident(const json_t *incident, const struct cli_screen *screen)
{
    const char *kind = field_text(incident, "kind");
    const char *node = field_text(incident, "node");
    const char *lead = strcmp(kind, "restart") == 0   ? "restart after "
                       : strcmp(kind, "planned") == 0 ? "planned, "
                                                      : "";
    struct fixed_text cost = text_format(
        "%s", json_object_get(incident, "during_restart") ? "during the restart" : "not measured");
    if (json_object_get(incident, "lost_ms"))
        cost = text_format("%s x %" JSON_INTEGER_FORMAT " = %s", format_lost(incident).text,
                           field_integer(incident, "size"), format_lost_gpu(incident).text);
    screen_line(screen, "%s  %s: %s%s%s%s: %s", format_time(incident, "time").text, format_job(incident).text,
                lead, field_text(incident, "cause"), *node ? " on " : "", node, cost.text);
}

static void print_timeline(const json_t *timeline, const struct cli_screen *screen)
{
    size_t count = json_array_size(timeline);
    size_t first = count - screen_limit(screen, count, TIMELINE_ROWS_SHOWN);
    if (count > 0)
        print_heading(screen, text_format("TIMELINE"));
    screen_omitted(screen, "earlier: ", first);
    for (size_t i = first; i < count; i++)
        print_incident(json_array_get(timeline, i), screen);
}

void document_print_text(const json_t *document, const struct cli_screen *screen)
{
    static const struct sums_table of_failures[] = {{"NODE", "by_node", "node", "FAILURES"},
                                                    {"CAUSE", "by_cause", "cause", "FAILURES"},
                                                    {"PHASE", "by_phase", "phase", ""},
                                                    {"JOB", "by_job", "group", "FAILURES"}};
    print_headline(document, screen);
    print_offenders(json_object_get(document, "offenders"), screen);
    for (size_t i = 0; i < sizeof of_failures / sizeof *of_failures; i++)
        print_table(json_object_get(document, "failures"), of_failures[i], screen);
    print_table(json_object_get(document, "planned"),
                (struct sums_table){"PLANNED", "by_cause", "cause", "CHANGES"}, screen);
    print_timeline(json_object_get(document, "timeline"), screen);
}
