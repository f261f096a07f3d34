/* Whose a group is. A group's name is unique only for its user, so another user's is written USER/NAME. */
#ifndef CLIENT_CLI_OWNER_H
#define CLIENT_CLI_OWNER_H

#include <stdbool.h>
#include <stdint.h>

#include "client/cli/output/fixed_text.h"

/* From now on the daemon's answers may be about other users' groups. Until then every group counts as the
 * caller's, whose uid the daemon may know by another number, as in a container. */
void owner_expect_others(void);

bool owner_is_caller(uint32_t uid);

/* The user's name, or the uid if it has none that could be typed back as USER. */
struct fixed_text owner_name(uint32_t uid);

/* NAME for the caller's own group, and USER/NAME for another's. */
struct fixed_text owner_label(uint32_t uid, const char *group);

/* The NAME of USER/NAME, where USER is the name of a user or a uid. NULL for any other text, which may still
 * be a group's name: those can have slashes too. */
const char *owner_parse(const char *text, uint32_t *uid);

#endif
