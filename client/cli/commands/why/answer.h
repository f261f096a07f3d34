/* A member's fate, for people and as JSON. */
#ifndef CLIENT_CLI_COMMANDS_WHY_ANSWER_H
#define CLIENT_CLI_COMMANDS_WHY_ANSWER_H

#include "client/cli/commands/why/fate.h"

/* False if there is no such member, or no record of it. */
bool answer_is_known(const struct fate *fate);

/* What is not known goes to stderr. */
void answer_print_text(const struct fate *fate, int64_t now_us);
void answer_print_json(const struct fate *fate);

#endif
