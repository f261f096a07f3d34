/* Between the text of an address and the forms that the socket calls take. */
#include "daemon/io/peer/address.h"

#include <stdio.h>
#include <string.h>

#include "proto/text.h"

bool host_and_port_parse(const char *text, struct host_and_port *parts)
{
    uint16_t port;
    if (!address_parse(text, parts->host, &port))
        return false;
    snprintf(parts->port, sizeof parts->port, "%u", port);
    return true;
}

const char *address_resolve(const char *text, struct addrinfo **found)
{
    struct host_and_port parts;
    if (!host_and_port_parse(text, &parts))
        return "it is not HOST:PORT";
    struct addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    int failure = getaddrinfo(parts.host, parts.port, &hints, found);
    return failure ? gai_strerror(failure) : NULL;
}

struct addrinfo *address_parse_numeric(const char *host, const char *port)
{
    struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    struct addrinfo *found = NULL;
    return getaddrinfo(host, port, &hints, &found) == 0 ? found : NULL;
}

/* Turns ::ffff:a.b.c.d into a.b.c.d, and returns any other address as it is. */
static const struct sockaddr *unmapped(const struct sockaddr *address, struct sockaddr_in *scratch)
{
    const struct sockaddr_in6 *six = (const struct sockaddr_in6 *)address;
    if (address->sa_family != AF_INET6 || !IN6_IS_ADDR_V4MAPPED(&six->sin6_addr))
        return address;
    *scratch = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = six->sin6_port};
    memcpy(&scratch->sin_addr, &six->sin6_addr.s6_addr32[3], sizeof scratch->sin_addr);
    return (const struct sockaddr *)scratch;
}

struct address_text address_describe(const struct sockaddr *address)
{
    struct sockaddr_in scratch;
    address = unmapped(address, &scratch);
    bool is_ipv6 = address->sa_family == AF_INET6;
    socklen_t size = is_ipv6 ? sizeof(struct sockaddr_in6) : sizeof(struct sockaddr_in);
    struct address_text out = {.host = "?"};
    char port[sizeof "65535"] = "?";
    getnameinfo(address, size, out.host, sizeof out.host, port, sizeof port, NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(out.with_port, sizeof out.with_port, is_ipv6 ? "[%s]:%s" : "%s:%s", out.host, port);
    return out;
}

int address_socket(const struct addrinfo *address)
{
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    /* On a dialling socket too: the port that it happens to get may be one that a voter is about to bind. */
    if (fd >= 0)
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    return fd;
}

void address_allow_ipv4_too(int fd, const struct addrinfo *address)
{
    if (address->ai_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
}
