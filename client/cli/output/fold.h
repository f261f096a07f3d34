/* Long lists, made short. The caller frees each result. Unless whole is set, one that would pass about a
 * line's width ends in ",...". */
#ifndef CLIENT_CLI_OUTPUT_FOLD_H
#define CLIENT_CLI_OUTPUT_FOLD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* "0-3,7", from ids in any order. */
char *fold_ids(const uint32_t *ids, size_t count, bool whole);

/* "gpu[0001-0411,0413],login", from names in any order and with any repeats. Printable ASCII. */
char *fold_names(const char *const *names, size_t count, bool whole);

#endif
