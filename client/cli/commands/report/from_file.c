/* Reads saved events. A scheduler's output file also has the lines of stderr, and a job that was killed
 * leaves a torn line, so lines that are no record are counted and skipped. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/commands/report/sources.h"
#include "client/cli/errors.h"
#include "client/cli/exit_code.h"
#include "client/cli/output/fixed_text.h"
#include "client/cli/output/json.h"
#include "proto/lost_time.h"
#include "proto/text.h"

enum { RECORD_BYTES_MAX = 1 << 20, SAVED_EVENTS_MAX = 250000 };

static const double LOST_MS_MAX = 1e12; /* some 30 years, which keeps every sum in range */

/* A longer line comes out cut, and so is no record. False at the end of the file. */
static bool read_line(FILE *file, char line[RECORD_BYTES_MAX], size_t *length)
{
    int byte;
    *length = 0;
    while ((byte = getc_unlocked(file)) != EOF && byte != '\n')
        if (*length < RECORD_BYTES_MAX)
            line[(*length)++] = (char)byte;
    return byte != EOF || *length > 0;
}

static bool is_duration(const json_t *value)
{
    return json_is_number(value) && json_number_value(value) >= 0 && json_number_value(value) <= LOST_MS_MAX;
}

/* The name of a field without which the sums would be wrong, or NULL. */
static const char *find_bad_field(const json_t *event)
{
    if (field_time_us(event, "time") <= 0)
        return "time";
    if (!*field_text(event, "group"))
        return "group";
    if (strcmp(field_text(event, "kind"), event_kind_name(RG__EVENT__KIND__LOST_TIME)) != 0)
        return NULL;
    if (!is_duration(json_object_get(event, "lost_ms")))
        return "lost_ms";
    for (enum lost_phase phase = 0; phase < LOST_PHASE_COUNT; phase++)
        if (!is_duration(json_object_get(json_object_get(event, "phases_ms"), lost_phase_name(phase))))
            return "phases_ms";
    json_int_t size = field_integer(event, "size");
    if (!json_is_integer(json_object_get(event, "size")) || size < 0 || size > MEMBERS_MAX)
        return "size";
    return *field_text(event, "cause") ? NULL : "cause";
}

struct saved_events {
    const char *path;
    size_t line_number;
    json_t *seen; /* a set, since outputs that were saved at different times or by several tasks overlap */
};

/* The label is NAME or USER/NAME, or NULL for every group. */
static bool is_wanted(const json_t *event, const char *label)
{
    const char *group = field_text(event, "group");
    return !label || strcmp(label, group) == 0 ||
           strcmp(label, text_format("%s/%s", field_text(event, "user"), group).text) == 0;
}

static bool take_event(struct report_history *history, struct saved_events *saved, json_t *event)
{
    const char *bad_field = find_bad_field(event);
    if (bad_field)
        return print_error("%s, line %zu: the event has no valid '%s'", saved->path, saved->line_number,
                           bad_field);
    const char *group = field_text(event, "group");
    struct fixed_text key = text_format("%" JSON_INTEGER_FORMAT " %s %s", field_integer(event, "sequence"),
                                        field_text(event, "time"), group);
    if (json_object_get(saved->seen, key.text) || !is_wanted(event, history->group))
        return true;
    if (json_array_size(history->events) == SAVED_EVENTS_MAX)
        return print_error("%s has more than %d events; split it, or give --group", saved->path,
                           SAVED_EVENTS_MAX);
    json_put(saved->seen, key.text, json_true());
    json_object_del(event, "type");
    json_append(history->events, json_incref(event));
    return true;
}

static bool read_records(struct report_history *history, struct saved_events *saved, FILE *file)
{
    char *line = allocated(malloc(RECORD_BYTES_MAX));
    size_t length;
    bool is_good = true;
    while (is_good && read_line(file, line, &length)) {
        saved->line_number++;
        json_t *record = json_loadb(line, length, JSON_ALLOW_NUL, NULL);
        if (json_object_get(record, "sequence") && *field_text(record, "kind"))
            is_good = take_event(history, saved, record);
        else if (!*field_text(record, "type")) /* which every record of 'regroup run' has */
            history->skipped_lines++;
        json_decref(record);
    }
    if (is_good && ferror(file))
        is_good = print_error("cannot read %s: %s", saved->path, strerror(errno));
    else if (is_good && saved->line_number > 0 && history->skipped_lines == saved->line_number)
        is_good = print_error("%s is not the output of 'regroup run --json' or 'regroup events --json'",
                              saved->path);
    free(line);
    return is_good;
}

int history_read_file(struct report_history *history, const char *path)
{
    FILE *file = fopen(path, "re");
    if (!file) {
        print_error("cannot read %s: %s", path, strerror(errno));
        return CODE_FAILED;
    }
    struct saved_events saved = {.path = path, .seen = allocated(json_object())};
    bool is_read = read_records(history, &saved, file);
    json_decref(saved.seen);
    fclose(file);
    return is_read ? CODE_OK : CODE_FAILED;
}
