/* Checks NCCL's settings, from the environment and from the files that NCCL adds to it. */
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/commands/doctor/examination.h"

#define CHECK "environment"

struct setting {
    struct phrase value, told; /* the second as NAME=VALUE, and where that is set */
};

static bool read_setting(const char *path, const char *name, struct setting *setting)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    char line[TEXT_BYTES_MAX];
    size_t length = strlen(name);
    bool found = false;
    while (!found && fgets(line, sizeof line, file))
        found = strncmp(line, name, length) == 0 && line[length] == '=';
    fclose(file);
    if (found) {
        line[strcspn(line, "\n")] = '\0';
        *setting =
            (struct setting){phrase_format("%s", line + length + 1), phrase_format("%s in %s", line, path)};
    }
    return found;
}

/* The first place that has it counts. Empty if none has. */
static struct setting look_up(const char *name)
{
    const char *value = getenv(name), *named_file = getenv("NCCL_CONF_FILE");
    if (value)
        return (struct setting){phrase_format("%s", value), phrase_format("%s=%s", name, value)};
    char path[PATH_MAX] = "";
    const struct passwd *user;
    if (named_file && *named_file)
        snprintf(path, sizeof path, "%s", named_file);
    else if ((user = getpwuid(getuid())))
        snprintf(path, sizeof path, "%s/.nccl.conf", user->pw_dir);
    struct setting setting = {0};
    if (!read_setting(path, name, &setting))
        read_setting("/etc/nccl.conf", name, &setting);
    return setting;
}

/* The list holds beginnings of names; whole names after '='; and those to avoid after '^'. */
static bool is_selected(const char *list, const char *interface)
{
    bool avoids = *list == '^', exact = list[avoids] == '=', listed = false, empty = true;
    for (const char *at = list + avoids + exact; *(at += strspn(at, ",")); at += strcspn(at, ",")) {
        size_t length = strcspn(at, ",:");
        empty &= length == 0;
        listed |= length > 0 && strncmp(interface, at, length) == 0 && !(exact && interface[length]);
    }
    return (listed || empty) != avoids;
}

static bool is_usable(const struct ifaddrs *interface)
{
    const struct sockaddr *address = interface->ifa_addr;
    if (!address || !(interface->ifa_flags & IFF_RUNNING))
        return false;
    if (address->sa_family == AF_INET6)
        return !IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
    return address->sa_family == AF_INET;
}

static void check_interfaces(struct examination *examination, const struct setting *setting)
{
    struct ifaddrs *interfaces;
    if (getifaddrs(&interfaces) != 0) {
        find_fault(examination, SEVERITY_ERROR, CHECK, phrase_format("the interfaces cannot be listed: %m"),
                   "NCCL needs that too: allow netlink sockets here.");
        return;
    }
    bool any = false, beyond_loopback = false;
    for (const struct ifaddrs *interface = interfaces; interface; interface = interface->ifa_next) {
        bool selected = is_usable(interface) && is_selected(setting->value.text, interface->ifa_name);
        any |= selected;
        beyond_loopback |= selected && !(interface->ifa_flags & IFF_LOOPBACK);
    }
    freeifaddrs(interfaces);
    if (!beyond_loopback)
        find_fault(examination, any ? SEVERITY_WARNING : SEVERITY_ERROR, CHECK,
                   phrase_format("%s selects %s", setting->told.text,
                                 any ? "only loopback, so a job cannot span nodes"
                                     : "no interface that is up and has an address"),
                   "Name one from 'ip address' on which all nodes reach each other, or unset it.");
}

static long number_of(const struct setting *setting)
{
    return strtol(setting->value.text, NULL, 0);
}

void check_nccl_environment(struct examination *examination)
{
    size_t before = examination->count;
    struct setting setting = look_up("NCCL_COMM_ID");
    if (*setting.value.text)
        find_fault(examination, SEVERITY_ERROR, CHECK,
                   phrase_format("%s would give every rebuilt communicator the same id", setting.told.text),
                   "Unset it: regroup passes the ids itself.");
    setting = look_up("NCCL_COMM_BLOCKING");
    if (number_of(&setting) == 1)
        find_fault(examination, SEVERITY_ERROR, CHECK,
                   phrase_format("%s makes communicators that cannot be interrupted", setting.told.text),
                   "Unset it.");
    setting = look_up("NCCL_COMM_SHRINK_SHARE_RESOURCES");
    if (number_of(&setting) != 0)
        find_fault(examination, SEVERITY_WARNING, CHECK,
                   phrase_format("%s makes planned shrinks use NCCL_SHRINK_ABORT too", setting.told.text),
                   "Unset it.");
    setting = look_up("NCCL_SOCKET_IFNAME");
    if (*setting.value.text)
        check_interfaces(examination, &setting);
    if (examination->count == before)
        find_well(examination, CHECK, phrase_format("no NCCL setting stands in regroup's way"));
}
