/* An attempt lasts as long as its link, whose end the set always reports. */
#include "daemon/io/peer/relay_dialler.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/core/base.h"

struct relay_attempt {
    struct link_set *set;
    const struct links_listener *listener;
    struct link_origin origin;
    char address[ADDRESS_BYTES_MAX + 1];
};

static bool start_link(struct relay_attempt *attempt)
{
    struct host_and_port parts;
    if (!host_and_port_parse(attempt->address, &parts))
        return false;
    struct addrinfo *address = address_parse_numeric(parts.host, parts.port);
    if (!address)
        return false;

    bool has_started = false;
    int fd = address_socket(address);
    if (fd >= 0 && (connect(fd, address->ai_addr, address->ai_addrlen) == 0 || errno == EINPROGRESS))
        has_started = link_start(attempt->set, attempt->listener, fd, address->ai_addr, &attempt->origin);
    else if (fd >= 0)
        close(fd);
    freeaddrinfo(address);
    return has_started;
}

static void on_link_ended(void *context, const struct link_fault *fault)
{
    struct relay_attempt *attempt = context;
    attempt->origin.key++;
    bool has_another_key = attempt->origin.key < attempt->set->tls.key_count;
    if (fault->kind != FAULT_WRONG_KEY || !has_another_key || !start_link(attempt))
        free(attempt);
}

void relay_dial(struct link_set *set, const struct links_listener *listener, const char *address)
{
    struct relay_attempt *attempt = allocate(1, sizeof *attempt);
    *attempt = (struct relay_attempt){
        .set = set,
        .listener = listener,
        .origin = {.voter = attempt->address, .context = attempt, .ended = on_link_ended},
    };
    snprintf(attempt->address, sizeof attempt->address, "%s", address);
    if (!start_link(attempt))
        free(attempt);
}
