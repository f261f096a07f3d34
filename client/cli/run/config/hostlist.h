/* Lists of hosts as Slurm writes them: gpu[01-03,07],rack[1-2]n[1-4],login. No I/O. */
#ifndef CLIENT_CLI_RUN_CONFIG_HOSTLIST_H
#define CLIENT_CLI_RUN_CONFIG_HOSTLIST_H

#include <stdbool.h>
#include <stdint.h>

#include "proto/bounds.h"

enum { HOST_BYTES_MAX = 120 }; /* leaves room in a node's name for the number of a task */

struct hostlist {
    char (*names)[HOST_BYTES_MAX + 1]; /* names, or IPv4 or IPv6 addresses */
    uint32_t count;
};

/* Keeps the order. Takes 1 to NODES_MAX hosts, all different. Returns what is wrong, or NULL; free the list
 * either way. */
const char *hostlist_parse(const char *text, struct hostlist *list);
void hostlist_free(struct hostlist *list);

/* Whether a list can hold that name or address. */
bool hostlist_name_is_valid(const char *name);

#endif
