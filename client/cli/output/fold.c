#include "client/cli/output/fold.h"

#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/command.h"
#include "client/cli/output/progress.h"
#include "proto/text.h"

enum {
    FOLDED_BYTES_MAX = 100,
    ID_BYTES_MAX = sizeof "4294967295,",
    DIGITS_MAX = 18,
    NUMBERS_TRIED = 3, /* of a name's, from its end: gpu0412-ib0 folds at the second */
};

char *fold_ids(const uint32_t *ids, size_t count, bool whole)
{
    size_t size = FOLDED_BYTES_MAX + (whole ? count * ID_BYTES_MAX : 0);
    char *text = allocated(malloc(size));
    struct id_set set = id_set_from(ids, count);
    ranges_format(set.ids, set.count, text, size);
    free(set.ids);
    return text;
}

/* A name, split around one of its numbers. */
struct host {
    const char *name, *suffix;
    int prefix_length, digits; /* no digits: the prefix is all of it */
    uint64_t number;
};

/* At the number that so many others follow, or else at the first. */
static struct host split_name(const char *name, int following)
{
    int at = (int)strlen(name);
    struct host host = {name, name + at, at, 0, 0};
    while (at > 0 && following >= 0) {
        int end = at;
        while (at > 0 && isdigit((unsigned char)name[at - 1]))
            at--;
        if (at == end) {
            at--;
        } else if (end - at <= DIGITS_MAX) {
            host = (struct host){name, name + end, at, end - at, strtoull(name + at, NULL, 10)};
            following--;
        }
    }
    return host;
}

static int by_pattern(const struct host *a, const struct host *b)
{
    int shorter = a->prefix_length < b->prefix_length ? a->prefix_length : b->prefix_length;
    int difference = memcmp(a->name, b->name, (size_t)shorter);
    difference = difference ? difference : a->prefix_length - b->prefix_length;
    difference = difference ? difference : (a->digits > 0) - (b->digits > 0);
    return difference ? difference : strcmp(a->suffix, b->suffix);
}

static int by_host(const void *left, const void *right)
{
    const struct host *a = left, *b = right;
    int difference = by_pattern(a, b);
    difference = difference ? difference : a->digits - b->digits;
    return difference ? difference : (a->number > b->number) - (a->number < b->number);
}

/* A range is as wide as its first number, so 9 is followed by 10 and never by 010. */
static bool follows(const struct host *before, const struct host *host)
{
    return by_pattern(before, host) == 0 && host->number == before->number + 1 &&
           (host->digits == before->digits || host->name[host->prefix_length] != '0');
}

/* Prints those that differ only in their number. False if it ran out of room. */
static bool print_family(FILE *out, const struct host *hosts, size_t count, long room)
{
    if (count == 1)
        return fputs(hosts->name, out) >= 0;
    fprintf(out, "%.*s[", hosts->prefix_length, hosts->name);
    size_t first = 0;
    for (size_t last = 0; first < count && (first == 0 || ftell(out) < room); first = ++last) {
        while (last + 1 < count && follows(&hosts[last], &hosts[last + 1]))
            last++;
        fprintf(out, "%s%0*" PRIu64, first ? "," : "", hosts[first].digits, hosts[first].number);
        if (last > first)
            fprintf(out, "-%0*" PRIu64, hosts[last].digits, hosts[last].number);
    }
    fprintf(out, "%s]%s", first < count ? ",..." : "", hosts->suffix);
    return first == count;
}

static char *print_hosts(const struct host *hosts, size_t count, long room)
{
    char *text;
    size_t length;
    FILE *out = allocated(open_memstream(&text, &length));
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && by_pattern(&hosts[first], &hosts[end]) == 0)
            end++;
        bool full = ftell(out) >= room;
        fputs(full ? ",..." : first ? "," : "", out);
        if (full || !print_family(out, hosts + first, end - first, room))
            break;
    }
    allocated(fclose(out) == 0 ? text : NULL);
    text_copy_printable(text, length + 1, text);
    return text;
}

/* Returns how many different ones there are. */
static size_t sort_hosts(const char *const *names, size_t count, int following, struct host *hosts)
{
    for (size_t i = 0; i < count; i++)
        hosts[i] = split_name(names[i], following);
    qsort(hosts, count, sizeof *hosts, by_host);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (kept == 0 || by_host(&hosts[kept - 1], &hosts[i]) != 0)
            hosts[kept++] = hosts[i];
    return kept;
}

static size_t count_ranges(const struct host *hosts, size_t count)
{
    size_t ranges = 0;
    for (size_t i = 0; i < count; i++)
        ranges += i == 0 || !follows(&hosts[i - 1], &hosts[i]);
    return ranges;
}

char *fold_names(const char *const *names, size_t count, bool whole)
{
    struct host *hosts = allocated(calloc(count + 1, sizeof *hosts));
    size_t fewest = SIZE_MAX;
    char *text = NULL;
    for (int following = 0; following < NUMBERS_TRIED && fewest > 1; following++) {
        size_t kept = sort_hosts(names, count, following, hosts), ranges = count_ranges(hosts, kept);
        if (ranges >= fewest)
            continue;
        fewest = ranges;
        free(text);
        text = print_hosts(hosts, kept, whole ? LONG_MAX : FOLDED_BYTES_MAX);
    }
    free(hosts);
    return text;
}
