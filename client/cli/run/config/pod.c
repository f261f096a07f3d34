/* Works out the names of a job's pods from this one's. */
#include "client/cli/run/config/pod.h"

#include <inttypes.h>
#include <netdb.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/errors.h"
#include "client/cli/input.h"
#include "client/cli/output/fixed_text.h"
#include "client/cli/run/config/meeting_options.h"
#include "proto/text.h"

#define INDEX_VARIABLE "JOB_COMPLETION_INDEX"

bool pod_is_here(void)
{
    return getenv_nonempty("KUBERNETES_SERVICE_HOST") != NULL;
}

const char *pod_index(void)
{
    return getenv_nonempty(INDEX_VARIABLE);
}

/* Without the domain, which setHostnameAsFQDN adds. */
static struct fixed_text own_name(void)
{
    struct fixed_text name = NO_TEXT;
    gethostname(name.text, sizeof name.text - 1);
    name.text[strcspn(name.text, ".")] = '\0';
    return name;
}

/* As in "train.default.svc.cluster.local", from the pod's /etc/hosts. Empty if it has no subdomain. */
static struct fixed_text own_domain(void)
{
    struct addrinfo *first;
    if (getaddrinfo(own_name().text, NULL, &(struct addrinfo){.ai_flags = AI_CANONNAME}, &first) != 0)
        return NO_TEXT;
    const char *dot = first->ai_canonname ? strchr(first->ai_canonname, '.') : NULL;
    struct fixed_text domain = dot ? text_format("%s", dot + 1) : NO_TEXT;
    freeaddrinfo(first);
    return domain;
}

static bool cut_suffix(char *text, const char *suffix)
{
    size_t length = strlen(text), cut = strlen(suffix);
    if (length <= cut || strcmp(text + length - cut, suffix) != 0)
        return false;
    text[length - cut] = '\0';
    return true;
}

bool pod_find_first(uint32_t pods, char host[HOST_BYTES_MAX + 1])
{
    uint64_t index;
    if (!number_parse(pod_index(), pods - 1, &index))
        return print_error(INDEX_VARIABLE " is '%.200s', and --nnodes allows 0 to %" PRIu32
                                          "; give --nnodes the Job's completions",
                           pod_index(), pods - 1);
    struct fixed_text job = own_name();
    if (!cut_suffix(job.text, text_format("-%" PRIu64, index).text))
        return print_error(INDEX_VARIABLE " is %" PRIu64 ", but this pod's name is %s, as with hostNetwork; "
                                          "give --master-addr and --node-rank",
                           index, own_name().text);
    struct fixed_text domain = own_domain();
    if (!*domain.text)
        return print_error("the pod %s has no subdomain, so the Job's pods cannot find each other; set it to "
                           "the name of a headless Service that selects them",
                           own_name().text);
    struct fixed_text first = text_format("%s-0.%.*s", job.text, (int)strcspn(domain.text, "."), domain.text);
    return parse_host("the first pod's name", first.text, host);
}

/* The search path of a pod completes "train" or "train.default". */
static bool is_own_domain(const char *domain)
{
    struct fixed_text own = text_format("%s.", own_domain().text);
    const char *at = own.text;
    return *domain && skip_prefix(&at, domain) && *at == '.';
}

static bool is_of_same_pytorchjob(const char *meeting_host)
{
    struct fixed_text job = text_format("%s", meeting_host);
    if (!cut_suffix(job.text, "-master-0") && !cut_suffix(job.text, "-worker-0"))
        return false;
    struct fixed_text own = own_name();
    const char *at = own.text;
    return skip_prefix(&at, job.text) && (skip_prefix(&at, "-master-") || skip_prefix(&at, "-worker-"));
}

bool pod_find_own_name(const char *meeting_host, char address[HOST_BYTES_MAX + 1])
{
    const char *dot = strchr(meeting_host, '.');
    struct fixed_text name = NO_TEXT;
    if (dot && pod_index() && is_own_domain(dot + 1))
        name = text_format("%s%s", own_name().text, dot);
    else if (!dot && pod_is_here() && is_of_same_pytorchjob(meeting_host))
        name = own_name();
    if (!hostlist_name_is_valid(name.text))
        return false;
    memcpy(address, name.text, strlen(name.text) + 1);
    return true;
}

void pod_find_own_address(char address[HOST_BYTES_MAX + 1])
{
    struct addrinfo *first;
    if (getaddrinfo(own_name().text, NULL, NULL, &first) != 0)
        return;
    char number[HOST_BYTES_MAX + 1];
    if (getnameinfo(first->ai_addr, first->ai_addrlen, number, sizeof number, NULL, 0, NI_NUMERICHOST) == 0)
        memcpy(address, number, strlen(number) + 1);
    freeaddrinfo(first);
}
