/* Checks those options' lists, and looks a member up in them. */
#include "client/cli/run/config/shown_output.h"

#include <assert.h>
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/errors.h"
#include "client/cli/input.h"

enum { BOTH_STREAMS = 3 };
_Static_assert(STDOUT_FILENO == 1 && STDERR_FILENO == 2, "a stream is its own bit in the options");

static bool take_number(const char **at, unsigned long *number)
{
    if (!isdigit((unsigned char)**at))
        return false;
    char *end;
    *number = strtoul(*at, &end, 10);
    *at = end;
    return true;
}

/* These two return whether the whole list is valid. */

static bool find_rank(const char *at, uint32_t local_rank, bool *is_listed)
{
    *is_listed = false;
    do {
        unsigned long rank;
        at += strspn(at, " ");
        if (!take_number(&at, &rank))
            return false;
        if (rank == local_rank)
            *is_listed = true;
    } while (skip_prefix(&at, ","));
    return *at == '\0';
}

static bool find_streams(const char *at, uint32_t local_rank, unsigned long *found)
{
    *found = 0;
    if (!at)
        return true;
    if (!strchr(at, ':'))
        return take_number(&at, found) && *found <= BOTH_STREAMS && *at == '\0';
    do {
        unsigned long rank, streams;
        if (!take_number(&at, &rank) || !skip_prefix(&at, ":") || !take_number(&at, &streams) ||
            streams > BOTH_STREAMS)
            return false;
        if (rank == local_rank)
            *found = streams;
    } while (skip_prefix(&at, ","));
    return *at == '\0';
}

static bool check_streams(const char *option, const char *text)
{
    unsigned long streams;
    if (find_streams(text, 0, &streams))
        return true;
    return print_error("%s takes 0 to 3, or that for each local rank as in 0:1,1:2, not '%s'", option, text);
}

bool shown_output_parse(const struct cli_arguments *arguments, struct shown_output *shown)
{
    const char *const *values = arguments->values;
    *shown = (struct shown_output){
        .local_ranks = values[OPTION_LOCAL_RANKS_FILTER],
        .redirects = values[OPTION_REDIRECTS],
        .tee = values[OPTION_TEE],
    };
    bool is_listed;
    if (shown->local_ranks && !find_rank(shown->local_ranks, 0, &is_listed))
        return print_error("--local-ranks-filter takes numbers as in 0,1,2, not '%s'", shown->local_ranks);
    if (!check_streams("--redirects", shown->redirects) || !check_streams("--tee", shown->tee))
        return false;
    /* torchrun would write into a temporary folder. Here the output would be lost. */
    if (shown->redirects && strcmp(shown->redirects, "0") != 0 && !values[OPTION_LOG_DIR]) {
        print_notice("--redirects has no effect without --log-dir");
        shown->redirects = NULL;
    }
    return true;
}

bool shown_output_has(const struct shown_output *shown, uint32_t local_rank, int stream)
{
    assert(stream == STDOUT_FILENO || stream == STDERR_FILENO);
    bool is_listed = true;
    if (shown->local_ranks)
        find_rank(shown->local_ranks, local_rank, &is_listed);
    unsigned long redirected, teed;
    find_streams(shown->redirects, local_rank, &redirected);
    find_streams(shown->tee, local_rank, &teed);
    return is_listed && (redirected & ~teed & (unsigned long)stream) == 0;
}
