/* TCP ports on all of this machine's addresses, of IPv6 and IPv4 alike. */
#ifndef CLIENT_CLI_RUN_CONFIG_PORTS_H
#define CLIENT_CLI_RUN_CONFIG_PORTS_H

#include <stdint.h>

/* Returns a socket that is bound to the port and does not block, or -1 with errno set. */
int port_bind(uint16_t port);

/* Likewise, for a port that the kernel picks. While the socket is open the kernel gives that port to nobody
 * else, but a server that asks for it with SO_REUSEADDR, as PyTorch's store does, can listen on it. */
int port_reserve(uint16_t *port);

#endif
