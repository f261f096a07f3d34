/* What a report is made from. The events are in the form that 'regroup events --json' prints, so that a
 * daemon and a saved file give the same report. */
#ifndef CLIENT_CLI_COMMANDS_REPORT_CORE_HISTORY_H
#define CLIENT_CLI_COMMANDS_REPORT_CORE_HISTORY_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "client/cli/clock.h"

struct report_history {
    json_t *events;     /* each job's in order. Those before since_us may explain a failure that ends later */
    const char *group;  /* the only one that was asked for, or NULL */
    int64_t since_us;   /* 0: from the first event */
    int64_t read_us;    /* when the daemon was asked; 0 for a file */
    bool has_forgotten; /* the daemon may have dropped events of the period */
    size_t skipped_lines; /* of a file: those that were no record */
};

/* These give "" or 0 for a field that is absent, or of another type. */

static inline const char *field_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static inline json_int_t field_integer(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static inline double field_number(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static inline int64_t field_time_us(const json_t *object, const char *key)
{
    int64_t time_us;
    return timestamp_parse(field_text(object, key), &time_us) ? time_us : 0;
}

#endif
