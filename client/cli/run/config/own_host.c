/* Compares hosts with this machine's name and addresses. */
#include "client/cli/run/config/own_host.h"

#include <netdb.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

bool host_names_match(const char *one, const char *other)
{
    size_t shorter = MIN(strlen(one), strlen(other));
    if (strncasecmp(one, other, shorter) != 0)
        return false;
    return one[shorter] == other[shorter] || one[shorter] == '.' || other[shorter] == '.';
}

static bool is_own_name(const char *host)
{
    char own[HOST_BYTES_MAX + 1] = "";
    gethostname(own, sizeof own - 1);
    return host_names_match(host, own);
}

/* Only an address of this machine can be bound. */
static bool has_own_address(const char *host)
{
    struct addrinfo *first;
    if (getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_DGRAM}, &first) != 0)
        return false;
    bool is_own = false;
    for (const struct addrinfo *at = first; at && !is_own; at = at->ai_next) {
        int fd = socket(at->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
        if (fd < 0)
            continue;
        is_own = bind(fd, at->ai_addr, at->ai_addrlen) == 0;
        close(fd);
    }
    freeaddrinfo(first);
    return is_own;
}

static struct own_host_match find(const struct hostlist *hosts, bool (*is_own)(const char *host))
{
    struct own_host_match found = {0};
    for (uint32_t host = 0; host < hosts->count; host++) {
        if (is_own(hosts->names[host])) {
            found.matches++;
            found.index = host;
        }
    }
    return found;
}

struct own_host_match own_host_by_name(const struct hostlist *hosts)
{
    return find(hosts, is_own_name);
}

struct own_host_match own_host_by_address(const struct hostlist *hosts)
{
    return find(hosts, has_own_address);
}

bool own_host_is(const char *host)
{
    return strcmp(host, "localhost") == 0 || is_own_name(host) || has_own_address(host);
}
