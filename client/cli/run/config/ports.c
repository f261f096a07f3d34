/* Binds sockets to the wildcard address. */
#include "client/cli/run/config/ports.h"

#include <errno.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

union port_address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
};

static int close_after_error(int fd)
{
    int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

static int bind_address(const union port_address *address, socklen_t size)
{
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (address->any.sa_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    if (bind(fd, &address->any, size) != 0)
        return close_after_error(fd);
    return fd;
}

int port_bind(uint16_t port)
{
    union port_address address = {.ipv6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}};
    int fd = bind_address(&address, sizeof address.ipv6);
    if (fd >= 0 || errno == EADDRINUSE)
        return fd;
    address = (union port_address){.ipv4 = {.sin_family = AF_INET, .sin_port = htons(port)}};
    return bind_address(&address, sizeof address.ipv4);
}

int port_reserve(uint16_t *port)
{
    int fd = port_bind(0);
    if (fd < 0)
        return -1;
    union port_address address = {0};
    if (getsockname(fd, &address.any, &(socklen_t){sizeof address}) != 0)
        return close_after_error(fd);
    *port = ntohs(address.any.sa_family == AF_INET6 ? address.ipv6.sin6_port : address.ipv4.sin_port);
    return fd;
}
