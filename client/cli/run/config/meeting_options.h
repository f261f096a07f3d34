/* Where and how the tasks of a job meet: what torchrun calls the rendezvous. */
#ifndef CLIENT_CLI_RUN_CONFIG_MEETING_OPTIONS_H
#define CLIENT_CLI_RUN_CONFIG_MEETING_OPTIONS_H

#include <stdbool.h>
#include <stdint.h>

#include "client/cli/arguments.h"
#include "client/cli/run/config/hostlist.h"

/* Whether this task listens for the others. */
enum meeting_hosting {
    HOSTS_IF_HERE, /* if the address is this machine's, and no other task here has been quicker */
    HOSTS_ALWAYS,  /* also if the address is a service's, which leads here */
    HOSTS_NEVER,
};

struct meeting_options {
    bool is_named; /* the host is the user's, and not the default */
    char host[HOST_BYTES_MAX + 1];
    uint16_t port;
    enum meeting_hosting hosting;
    char own_address[HOST_BYTES_MAX + 1]; /* of --local-addr, or a pod's name; or empty */
    bool is_known_by_pods_name;

    bool has_rank;
    bool rank_is_binding; /* otherwise it is a wish, which yields to another task's */
    uint32_t rank;

    int64_t timeout_ms;
    int64_t last_call_ms; /* from when there are enough nodes until the start, unless all have come */
};

/* Prints what is wrong. */
bool meeting_options_parse(const struct cli_arguments *arguments, uint32_t nodes_max,
                           struct meeting_options *options);

/* Takes a name or an address, and drops the brackets of one for IPv6. Leaves the host as it is if the text is
 * NULL. Prints what is wrong. */
bool parse_host(const char *option, const char *text, char host[HOST_BYTES_MAX + 1]);

#endif
