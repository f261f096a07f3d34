/* Whether a job's processes may be forked from one that has made their imports, and the option --preload. */
#ifndef CLIENT_CLI_RUN_CONFIG_PRELOAD_H
#define CLIENT_CLI_RUN_CONFIG_PRELOAD_H

#include <stdbool.h>

struct preload {
    bool is_wanted;
    const char *packages; /* the user's, with commas between them; empty if there are none */
};

/* The option is NULL if it was not given. Prints what is wrong. */
bool preload_parse(const char *option, char *const *command, struct preload *preload);

#endif
