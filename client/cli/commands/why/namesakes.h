/* Sorts the daemon's answers by group, since several users may have one of the name that was asked for. */
#ifndef CLIENT_CLI_COMMANDS_WHY_NAMESAKES_H
#define CLIENT_CLI_COMMANDS_WHY_NAMESAKES_H

#include "client/cli/commands/why/explanation.h"

/* A zeroed list is empty. It keeps copies, so the daemon's bounds on its history hold here too. */
struct namesakes {
    struct group_history *list;
    size_t count;
    bool older_lost; /* as in each history */
};

/* The status comes first, and then the pages in their order. */
void namesakes_take_status(struct namesakes *namesakes, const Rg__Status *status);
void namesakes_take_page(struct namesakes *namesakes, const Rg__Events *page);

/* The one that the text means: the only one, or else the caller's own of that name. NULL if there is no such
 * one. */
const struct group_history *namesakes_choose(const struct namesakes *namesakes, const char *text);

void namesakes_free(struct namesakes *namesakes);

#endif
