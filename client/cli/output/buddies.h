/* The lines of 'regroup status' about a group's buddies. Each function prints nothing for a group without. */
#ifndef CLIENT_CLI_OUTPUT_BUDDIES_H
#define CLIENT_CLI_OUTPUT_BUDDIES_H

#include "client.pb-c.h"
#include "client/cli/output/screen.h"

/* Which rank keeps each rank's copy. */
void buddies_print_pairs(const struct cli_screen *screen, const Rg__GroupStatus *group);

/* The state that has only one holder at present. */
void buddies_print_last_copies(const struct cli_screen *screen, const Rg__GroupStatus *group);

#endif
