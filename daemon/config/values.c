/* The kinds of value that a setting can take. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "daemon/config/internal.h"
#include "daemon/core/state/quarantines.h"
#include "proto/text.h"

#define LIST_SEPARATORS ", \t\\" /* a backslash is left where a line of the file went on */

enum { TIMEOUT_MS_MIN = 100, TIMEOUT_MS_MAX = 3600000, WINDOW_MS_MIN = 60000, WINDOW_DAYS_MAX = 30 };

static bool parse_text(const char *text, void *field, size_t size, char *hint)
{
    if (!*text || strlen(text) >= size)
        return false;
    snprintf(field, size, "%s", text);
    return true;
}

static bool parse_name(const char *text, void *field, size_t size, char *hint)
{
    return name_is_valid(text) && parse_text(text, field, size, hint);
}

static bool parse_address(const char *text, void *field, size_t size, char *hint)
{
    char host[ADDRESS_BYTES_MAX];
    uint16_t port;
    return address_parse(text, host, &port) && parse_text(text, field, size, hint);
}

/* Returns what is wrong with the pair, or NULL. */
static const char *add_voter(struct voters *voters, char *pair)
{
    if (voters->count == VOTERS_MAX - 1) /* the last place is for a voter that is being added */
        return "is one too many";
    char *equals = strrchr(pair, '=');
    if (!equals)
        return "is not NAME=HOST:PORT, with no spaces";
    struct voter *voter = &voters->list[voters->count];
    *equals = '\0';
    bool is_named = parse_name(pair, voter->name, sizeof voter->name, NULL);
    *equals = '=';
    if (!is_named)
        return "has no valid name";
    if (!parse_address(equals + 1, voter->address, sizeof voter->address, NULL))
        return "does not end in HOST:PORT";
    for (const struct voter *other = voters->list; other < voter; other++)
        if (strcmp(other->name, voter->name) == 0 || strcmp(other->address, voter->address) == 0)
            return "repeats a name or an address";
    voters->count++;
    return NULL;
}

static bool parse_voters(const char *text, void *field, size_t size, char *hint)
{
    struct voters *voters = field;
    char list[2 * sizeof *voters];
    char *rest;
    if (!parse_text(text, list, sizeof list, hint))
        return false;
    for (char *pair = strtok_r(list, LIST_SEPARATORS, &rest); pair;
         pair = strtok_r(NULL, LIST_SEPARATORS, &rest)) {
        const char *fault = add_voter(voters, pair);
        if (fault) {
            snprintf(hint, TEXT_BYTES_MAX, "'%.100s' %s", pair, fault);
            return false;
        }
    }
    return voters->count > 0;
}

static bool is_timeout(double ms)
{
    return ms >= TIMEOUT_MS_MIN && ms <= TIMEOUT_MS_MAX;
}

/* Guesses what was meant by the likes of "3", "1.5s" and "10 seconds". The guess only goes into the error. */
static void suggest_timeout(const char *text, char *hint)
{
    char *unit;
    double number = strtod(text, &unit);
    unit += strspn(unit, " \t");
    double ms = 0;
    if (strcasecmp(unit, "ms") == 0 || strncasecmp(unit, "mse", 3) == 0 || strncasecmp(unit, "mil", 3) == 0)
        ms = number;
    else if (!*unit)
        ms = number < 500 ? number * 1000 : number;
    else if (strchr("sS", *unit))
        ms = number * 1000;
    else if (strchr("mM", *unit))
        ms = number * 60000;
    else if (strchr("hH", *unit))
        ms = number * 3600000;
    if (is_timeout(ms))
        snprintf(hint, TEXT_BYTES_MAX, "did you mean %s?", duration_format((uint64_t)ms).text);
}

static bool parse_timeout(const char *text, void *field, size_t size, char *hint)
{
    uint64_t ms;
    if (!duration_parse(text, &ms)) {
        suggest_timeout(text, hint);
        return false;
    }
    *(uint32_t *)field = (uint32_t)ms;
    return is_timeout((double)ms);
}

static bool parse_window(const char *text, void *field, size_t size, char *hint)
{
    uint64_t ms;
    if (!duration_parse(text, &ms) || ms < WINDOW_MS_MIN || ms > WINDOW_DAYS_MAX * UINT64_C(86400000))
        return false;
    *(uint32_t *)field = (uint32_t)ms;
    return true;
}

static bool parse_failure_count(const char *text, void *field, size_t size, char *hint)
{
    uint64_t count;
    if (!number_parse(text, NODE_FAILURES_MAX, &count))
        return false;
    *(uint32_t *)field = (uint32_t)count;
    return true;
}

static bool parse_node_count(const char *text, void *field, size_t size, char *hint)
{
    uint64_t count;
    if (!number_parse(text, NODES_MAX, &count))
        return false;
    *(uint32_t *)field = (uint32_t)count;
    return true;
}

static bool parse_labels(const char *text, void *field, size_t size, char *hint)
{
    struct labels labels;
    if (!labels_parse(text, &labels, hint))
        return false;
    snprintf(field, size, "%s", labels.text);
    return true;
}

static bool parse_boolean(const char *text, void *field, size_t size, char *hint)
{
    return boolean_parse(text, field);
}

static bool parse_log_level(const char *text, void *field, size_t size, char *hint)
{
    for (enum log_level level = 0; level < LOG_LEVEL_COUNT; level++) {
        if (strcasecmp(text, log_level_name(level)) == 0) {
            *(enum log_level *)field = level;
            return true;
        }
    }
    return false;
}

static void format_text(const void *field, char *text, size_t size)
{
    snprintf(text, size, "%s", (const char *)field);
}

static void format_voters(const void *field, char *text, size_t size)
{
    const struct voters *voters = field;
    for (size_t i = 0; i < voters->count; i++) {
        size_t used = strlen(text);
        snprintf(text + used, size - used, "%s%s=%s", i > 0 ? "," : "", voters->list[i].name,
                 voters->list[i].address);
    }
}

static void format_duration(const void *field, char *text, size_t size)
{
    uint32_t ms = *(const uint32_t *)field;
    if (ms > 0)
        snprintf(text, size, "%s", duration_format(ms).text);
}

static void format_count(const void *field, char *text, size_t size)
{
    snprintf(text, size, "%" PRIu32, *(const uint32_t *)field);
}

static void format_boolean(const void *field, char *text, size_t size)
{
    snprintf(text, size, "%s", *(const bool *)field ? "true" : "false");
}

static void format_log_level(const void *field, char *text, size_t size)
{
    snprintf(text, size, "%s", log_level_name(*(const enum log_level *)field));
}

const struct config_value_type socket_type = {
    .takes = "a path of at most 101 bytes", .parse = parse_text, .format = format_text};
const struct config_value_type path_type = {.takes = "a path", .parse = parse_text, .format = format_text};
const struct config_value_type name_type = {
    .takes = "1 to 128 letters, digits and characters of " NAME_PUNCTUATION,
    .parse = parse_name,
    .format = format_text};
const struct config_value_type address_type = {
    .takes = "HOST:PORT, with an IPv6 address in brackets", .parse = parse_address, .format = format_text};
const struct config_value_type voters_type = {
    .takes = "1 to 5 of NAME=HOST:PORT, all different, with commas between",
    .parse = parse_voters,
    .format = format_voters,
    .is_list = true};
const struct config_value_type timeout_type = {
    .takes = "a duration from 100ms to 1h, with its unit", .parse = parse_timeout, .format = format_duration};
const struct config_value_type window_type = {
    .takes = "a duration from 1min to 30d, with its unit", .parse = parse_window, .format = format_duration};
const struct config_value_type failure_count_type = {
    .takes = "a number from 0 to 16", .parse = parse_failure_count, .format = format_count};
const struct config_value_type node_count_type = {
    .takes = "a number from 0 to 16384", .parse = parse_node_count, .format = format_count};
const struct config_value_type labels_type = {.takes =
                                                  "up to 16 of KEY=VALUE in 255 bytes, with commas between",
                                              .parse = parse_labels,
                                              .format = format_text,
                                              .is_list = true,
                                              .has_free_keys = true};
const struct config_value_type boolean_type = {
    .takes = "true or false", .parse = parse_boolean, .format = format_boolean};
const struct config_value_type log_level_type = {
    .takes = "error, warning or info", .parse = parse_log_level, .format = format_log_level};
