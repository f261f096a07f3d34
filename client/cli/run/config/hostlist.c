/* Expands a list of hosts. A name with several pairs of brackets counts like an odometer. Functions that
 * return text return what is wrong, or NULL. */
#include "client/cli/run/config/hostlist.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/arguments.h"

enum { DIGITS_MAX = 9, BRACKETS_MAX = 8 };

#define SEPARATORS ", \t\n"
_Static_assert(HOST_BYTES_MAX == 120 && NODES_MAX == 16384, "the errors name these");

/* One pair of brackets, at one of its numbers. */
struct hostlist_counter {
    const char *first_range;
    const char *range_end; /* the ',' or ']' after the current range */
    unsigned number;       /* the current one */
    unsigned last;         /* of the current range */
    int width;             /* to which its numbers are padded with zeros */
};

/* A name with its brackets. */
struct hostlist_pattern {
    const char *start, *end;
    struct hostlist_counter counters[BRACKETS_MAX];
    size_t counter_count;
};

static const char *explain_unexpected(char character)
{
    if (character == '\0')
        return "a '[' is not closed";
    return "brackets take numbers and ranges, as in [01-03,07]";
}

static const char *take_number(const char **at, unsigned *number)
{
    size_t digits = strspn(*at, "0123456789");
    if (digits == 0)
        return explain_unexpected(**at);
    if (digits > DIGITS_MAX)
        return "a number has more than 9 digits";
    *number = (unsigned)strtoul(*at, NULL, 10);
    *at += digits;
    return NULL;
}

/* Sets the counter to the start of a range such as "7" or "01-03". */
static const char *take_range(struct hostlist_counter *counter, const char *start)
{
    const char *at = start;
    const char *error = take_number(&at, &counter->number);
    if (error)
        return error;
    /* As in Slurm, the lower bound alone says how wide the numbers are: [08-100] starts with 08. */
    counter->width = (int)(at - start);
    counter->last = counter->number;
    if (*at == '-') {
        at++;
        error = take_number(&at, &counter->last);
        if (error)
            return error;
    }
    if (*at != ',' && *at != ']')
        return explain_unexpected(*at);
    if (counter->number > counter->last)
        return "a range runs backwards";
    counter->range_end = at;
    return NULL;
}

/* Checks every range, and sets the counter to the first. Moves *at from the '[' to the ']'. */
static const char *take_brackets(struct hostlist_counter *counter, const char **at)
{
    counter->first_range = *at + 1;
    while (**at != ']') {
        const char *error = take_range(counter, *at + 1);
        if (error)
            return error;
        *at = counter->range_end;
    }
    return take_range(counter, counter->first_range);
}

static bool is_name_character(char character)
{
    return isalnum((unsigned char)character) || (character && strchr("._-:", character));
}

bool hostlist_name_is_valid(const char *name)
{
    size_t length = 0;
    while (is_name_character(name[length]))
        length++;
    return length > 0 && length <= HOST_BYTES_MAX && !name[length];
}

static const char *take_pattern(struct hostlist_pattern *pattern, const char *at)
{
    *pattern = (struct hostlist_pattern){.start = at};
    for (; *at && !strchr(SEPARATORS, *at); at++) {
        if (*at == ']')
            return "a ']' has no '['";
        if (*at == '[') {
            if (pattern->counter_count == BRACKETS_MAX)
                return "a name has more than 8 pairs of brackets";
            const char *error = take_brackets(&pattern->counters[pattern->counter_count++], &at);
            if (error)
                return error;
        } else if (!is_name_character(*at)) {
            return "a name takes letters, digits and characters of ._-:";
        }
    }
    pattern->end = at;
    return NULL;
}

/* Writes the name at which the counters stand. False if it is too long. */
static bool format_name(const struct hostlist_pattern *pattern, char name[HOST_BYTES_MAX + 1])
{
    const struct hostlist_counter *counter = pattern->counters;
    size_t length = 0;
    for (const char *at = pattern->start; at < pattern->end && length <= HOST_BYTES_MAX; at++) {
        size_t room = HOST_BYTES_MAX + 1 - length;
        if (*at != '[') {
            length += snprintf(name + length, room, "%c", *at);
            continue;
        }
        length += snprintf(name + length, room, "%0*u", counter->width, counter->number);
        counter++;
        at += strcspn(at, "]");
    }
    return length <= HOST_BYTES_MAX;
}

/* The last counter runs fastest. False once all have come round. */
static bool advance(struct hostlist_pattern *pattern)
{
    for (size_t i = pattern->counter_count; i > 0; i--) {
        struct hostlist_counter *counter = &pattern->counters[i - 1];
        if (counter->number < counter->last) {
            counter->number++;
            return true;
        }
        if (*counter->range_end == ',') {
            take_range(counter, counter->range_end + 1);
            return true;
        }
        take_range(counter, counter->first_range);
    }
    return false;
}

static const char *add_names(struct hostlist *list, struct hostlist_pattern *pattern)
{
    do {
        if (list->count == NODES_MAX)
            return "it has more than 16384 hosts";
        if (!format_name(pattern, list->names[list->count++]))
            return "a name is longer than 120 bytes";
    } while (advance(pattern));
    return NULL;
}

static int by_name(const void *left, const void *right)
{
    return strcasecmp(*(const char *const *)left, *(const char *const *)right);
}

static const char *check_all_differ(const struct hostlist *list)
{
    const char **sorted = calloc(list->count, sizeof *sorted);
    if (!sorted)
        return "out of memory";
    for (uint32_t i = 0; i < list->count; i++)
        sorted[i] = list->names[i];
    qsort(sorted, list->count, sizeof *sorted, by_name);
    const char *error = NULL;
    for (uint32_t i = 1; i < list->count; i++)
        if (by_name(&sorted[i - 1], &sorted[i]) == 0)
            error = "a host is named twice";
    free(sorted);
    return error;
}

const char *hostlist_parse(const char *text, struct hostlist *list)
{
    *list = (struct hostlist){.names = calloc(NODES_MAX, sizeof *list->names)};
    if (!list->names)
        return "out of memory";
    const char *at = text + strspn(text, SEPARATORS);
    while (*at) {
        struct hostlist_pattern pattern;
        const char *error = take_pattern(&pattern, at);
        if (!error)
            error = add_names(list, &pattern);
        if (error)
            return error;
        at = pattern.end + strspn(pattern.end, SEPARATORS);
    }
    if (list->count == 0)
        return "it names no host";
    return check_all_differ(list);
}

void hostlist_free(struct hostlist *list)
{
    free(list->names);
    *list = (struct hostlist){0};
}
