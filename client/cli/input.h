/* Reading and checking the words that a user supplies. */
#ifndef CLIENT_CLI_INPUT_H
#define CLIENT_CLI_INPUT_H

#include <stdbool.h>
#include <stdint.h>

/* These print an error unless the name is NULL or valid. */
bool check_group_name(const char *name);
bool check_node_name(const char *name);

/* As check_group_name, but it also takes USER/NAME. */
bool check_group_label(const char *text);

/* Prints an error unless the text is a number that fits. */
bool parse_member_id(const char *text, uint32_t *id);

/* Prints an error unless the option's text is a number from min to max. Leaves the count as it is if the
 * text is NULL. */
bool parse_count(const char *option, const char *text, uint32_t min, uint32_t max, uint32_t *count);

/* Prints an error unless the value of --since is a time, or a duration back from now. */
bool parse_since(const char *text, int64_t *since_us);

/* NULL if the variable is unset or empty. */
const char *getenv_nonempty(const char *name);

/* If the text at *at starts with the prefix, moves *at past it and returns true. */
bool skip_prefix(const char **at, const char *prefix);

#endif
