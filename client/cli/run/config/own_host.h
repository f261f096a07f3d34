/* Which of a list's hosts this machine is. */
#ifndef CLIENT_CLI_RUN_CONFIG_OWN_HOST_H
#define CLIENT_CLI_RUN_CONFIG_OWN_HOST_H

#include <stdbool.h>
#include <stdint.h>

#include "client/cli/run/config/hostlist.h"

struct own_host_match {
    uint32_t matches; /* how many of the hosts are this machine */
    uint32_t index;   /* of the last match */
};

struct own_host_match own_host_by_name(const struct hostlist *hosts);

/* Resolves each name, which can be slow. */
struct own_host_match own_host_by_address(const struct hostlist *hosts);

/* By its name, or else by an address. */
bool own_host_is(const char *host);

/* Whether two names are the same, or one is the other with a domain. */
bool host_names_match(const char *one, const char *other);

#endif
