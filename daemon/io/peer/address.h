/* TCP addresses. An IPv4 address that arrives on an IPv6 socket counts as IPv4. */
#ifndef DAEMON_IO_PEER_ADDRESS_H
#define DAEMON_IO_PEER_ADDRESS_H

#include <netdb.h>
#include <stdbool.h>

#include "proto/bounds.h"

/* HOST:PORT, as getaddrinfo takes it. */
struct host_and_port {
    char host[ADDRESS_BYTES_MAX];
    char port[sizeof "65535"];
};

/* A numeric address, for messages. */
struct address_text {
    char host[80];
    char with_port[96];
};

bool host_and_port_parse(const char *text, struct host_and_port *parts);

/* Resolves HOST:PORT, which may block. Returns what went wrong, or NULL with a list for freeaddrinfo. */
const char *address_resolve(const char *text, struct addrinfo **found);

/* Never asks a name server, so it never blocks. Returns a list for freeaddrinfo, or NULL. */
struct addrinfo *address_parse_numeric(const char *host, const char *port);

struct address_text address_describe(const struct sockaddr *address);

/* A non-blocking socket for this address, or -1 with errno set. */
int address_socket(const struct addrinfo *address);

/* Before a bind, so that [::] means every address, whatever the system's default. */
void address_allow_ipv4_too(int fd, const struct addrinfo *address);

#endif
