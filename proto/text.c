/* Parses and formats values. The daemon, the library and the command all use these, so they agree on what is
 * valid. */
#include "proto/text.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* From the smallest to the largest. */
static const struct {
    const char *name;
    uint64_t ms;
} duration_units[] = {
    {.name = "ms", .ms = 1},      {.name = "s", .ms = 1000},     {.name = "min", .ms = 60000},
    {.name = "h", .ms = 3600000}, {.name = "d", .ms = 86400000},
};

/* Returns what follows the digits, or NULL if there are none or their value is over max. Unlike strtoull, it
 * takes no sign and no leading space. */
static const char *read_digits(const char *text, uint64_t max, uint64_t *number)
{
    const char *next = text;
    uint64_t value = 0;
    for (; *next >= '0' && *next <= '9'; next++) {
        if (__builtin_mul_overflow(value, 10, &value) || __builtin_add_overflow(value, *next - '0', &value))
            return NULL;
    }
    *number = value;
    if (next == text || value > max)
        return NULL;
    return next;
}

bool number_parse(const char *text, uint64_t max, uint64_t *number)
{
    const char *rest = read_digits(text, max, number);
    return rest && *rest == '\0';
}

bool duration_parse(const char *text, uint64_t *ms)
{
    uint64_t count;
    const char *unit = read_digits(text, UINT32_MAX, &count); /* so that the product cannot overflow */
    if (!unit)
        return false;
    unit += strspn(unit, " ");
    for (size_t i = 0; i < COUNT(duration_units); i++) {
        if (strcasecmp(unit, duration_units[i].name) == 0) {
            *ms = count * duration_units[i].ms;
            return true;
        }
    }
    return false;
}

struct duration_text duration_format(uint64_t ms)
{
    size_t unit = 0;
    while (ms > 0 && unit + 1 < COUNT(duration_units) && ms % duration_units[unit + 1].ms == 0)
        unit++;
    struct duration_text out;
    snprintf(out.text, sizeof out.text, "%" PRIu64 "%s", ms / duration_units[unit].ms,
             duration_units[unit].name);
    return out;
}

bool boolean_parse(const char *text, bool *value)
{
    static const struct {
        const char *yes;
        const char *no;
    } spellings[] = {{"1", "0"}, {"true", "false"}, {"yes", "no"}, {"on", "off"}};
    for (size_t i = 0; i < COUNT(spellings); i++) {
        bool is_yes = strcasecmp(text, spellings[i].yes) == 0;
        if (is_yes || strcasecmp(text, spellings[i].no) == 0) {
            *value = is_yes;
            return true;
        }
    }
    return false;
}

bool address_parse(const char *text, char host[ADDRESS_BYTES_MAX], uint16_t *port)
{
    if (strlen(text) > ADDRESS_BYTES_MAX)
        return false;
    const char *host_start = text;
    const char *host_characters = LETTERS_AND_DIGITS "._-";
    const char *separator = ":";
    if (text[0] == '[') {
        host_start = text + 1;
        host_characters = LETTERS_AND_DIGITS ":.%_-"; /* a zone may follow the address, after '%' */
        separator = "]:";
    }

    size_t host_length = strspn(host_start, host_characters);
    const char *host_end = host_start + host_length;
    if (host_length == 0 || strncmp(host_end, separator, strlen(separator)) != 0)
        return false;
    uint64_t number;
    if (!number_parse(host_end + strlen(separator), UINT16_MAX, &number) || number == 0)
        return false;
    snprintf(host, ADDRESS_BYTES_MAX, "%.*s", (int)host_length, host_start);
    *port = (uint16_t)number;
    return true;
}

/* The index of the last id in the run of consecutive ids that starts at first. */
static size_t end_of_run(const uint32_t *ids, size_t count, size_t first)
{
    size_t last = first;
    while (last + 1 < count && ids[last + 1] == ids[last] + 1)
        last++;
    return last;
}

void ranges_format(const uint32_t *ids, size_t count, char *out, size_t size)
{
    static const char ellipsis[] = ",...";
    assert(size >= sizeof ellipsis);
    out[0] = '\0';
    size_t used = 0;
    size_t first = 0;
    while (first < count) {
        size_t last = end_of_run(ids, count, first);
        char range[32];
        int length = snprintf(range, sizeof range, "%s%" PRIu32, first > 0 ? "," : "", ids[first]);
        if (last > first)
            length += snprintf(range + length, sizeof range - length, "-%" PRIu32, ids[last]);

        /* A range goes in only if the ellipsis would still fit behind it. */
        if (used + length + sizeof ellipsis > size) {
            snprintf(out + used, size - used, "%s", ellipsis);
            return;
        }
        used += snprintf(out + used, size - used, "%s", range);
        first = last + 1;
    }
}

bool name_is_valid(const char *name)
{
    size_t length = strspn(name, LETTERS_AND_DIGITS NAME_PUNCTUATION);
    return length > 0 && length <= NAME_BYTES_MAX && name[length] == '\0';
}

void text_copy_printable(char *out, size_t size, const char *text)
{
    size_t length = strnlen(text, size - 1);
    for (size_t i = 0; i < length; i++) {
        bool is_printable = text[i] >= ' ' && text[i] <= '~';
        out[i] = is_printable ? text[i] : '?';
    }
    out[length] = '\0';
}

/* The value may come from a newer version, which has more of them. */
static const char *name_or_unknown(const char *const *names, size_t count, size_t value)
{
    return value < count ? names[value] : "unknown";
}

const char *method_name(Rg__Method method)
{
    static const char *const names[] = {
        [RG__METHOD__METHOD_INIT] = "init",
        [RG__METHOD__METHOD_SHRINK] = "shrink",
        [RG__METHOD__METHOD_GROW] = "grow",
        [RG__METHOD__METHOD_KEEP] = "keep",
    };
    return name_or_unknown(names, COUNT(names), method);
}

const char *rebuild_name(Rg__Rebuild rebuild)
{
    static const char *const names[] = {
        [RG__REBUILD__REBUILD_UNSET] = "unset",
        [RG__REBUILD__REBUILD_AUTO] = "auto",
        [RG__REBUILD__REBUILD_SHRINK] = "shrink",
        [RG__REBUILD__REBUILD_INIT] = "init",
    };
    return name_or_unknown(names, COUNT(names), rebuild);
}

const char *event_kind_name(Rg__Event__Kind kind)
{
    static const char *const names[] = {
        [RG__EVENT__KIND__UNKNOWN] = "unknown",
        [RG__EVENT__KIND__FORMED] = "formed",
        [RG__EVENT__KIND__LEFT] = "left",
        [RG__EVENT__KIND__EXCLUDED] = "excluded",
        [RG__EVENT__KIND__REBUILDING] = "rebuilding",
        [RG__EVENT__KIND__RECOVERED] = "recovered",
        [RG__EVENT__KIND__FAILED] = "failed",
        [RG__EVENT__KIND__ENDED] = "ended",
        [RG__EVENT__KIND__JOINED] = "joined",
        [RG__EVENT__KIND__REMOVED] = "removed",
        [RG__EVENT__KIND__WAITING] = "waiting",
        [RG__EVENT__KIND__RESTARTABLE] = "restartable",
        [RG__EVENT__KIND__LOST_TIME] = "lost_time",
        [RG__EVENT__KIND__TASK] = "task",
    };
    return name_or_unknown(names, COUNT(names), kind);
}
