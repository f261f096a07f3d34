/* Parses the options of a meeting. Functions that return false have printed why. */
#include "client/cli/run/config/meeting_options.h"

#include <stdio.h>
#include <string.h>

#include "client/cli/errors.h"
#include "client/cli/input.h"
#include "client/cli/output/fixed_text.h"
#include "client/cli/run/config/pod.h"
#include "client/cli/run/config/task_discovery.h"
#include "proto/text.h"

/* The defaults are torchrun's. */
enum {
    ENDPOINT_PORT_DEFAULT = 29400,
    MASTER_PORT_DEFAULT = 29500,
    TIMEOUT_DEFAULT_MS = 600000,
    LAST_CALL_DEFAULT_MS = 30000,
    CONF_SECONDS_MAX = 30 * 86400,
};

bool parse_host(const char *option, const char *text, char host[HOST_BYTES_MAX + 1])
{
    if (!text)
        return true;
    size_t length = strlen(text);
    struct fixed_text bare = text_format("%s", text);
    if (length > 2 && text[0] == '[' && text[length - 1] == ']')
        bare = text_format("%.*s", (int)length - 2, text + 1);
    /* An IPv6 address has two colons or more, so a single one is that of a port. */
    const char *colon = strchr(bare.text, ':');
    if (!hostlist_name_is_valid(bare.text) || (colon && colon == strrchr(bare.text, ':')))
        return print_error("%s takes a host's name or address, not '%.200s'", option, text);
    memcpy(host, bare.text, strlen(bare.text) + 1);
    return true;
}

/* HOST or HOST:PORT. Only in brackets can an IPv6 address have a port. */
static bool parse_endpoint(const char *text, struct meeting_options *options)
{
    const char *colon = strrchr(text, ':');
    bool has_port = colon && (colon == strchr(text, ':') || colon[-1] == ']');
    uint32_t port = ENDPOINT_PORT_DEFAULT;
    if (has_port &&
        !parse_count("with several nodes, the port of --rdzv-endpoint", colon + 1, 1, UINT16_MAX, &port))
        return false;
    options->port = (uint16_t)port;
    int length = has_port ? (int)(colon - text) : (int)strlen(text);
    return parse_host("--rdzv-endpoint", text_format("%.*s", length, text).text, options->host);
}

/* As under torchrun, --rdzv-endpoint comes first. */
static bool parse_address(const char *const *values, struct meeting_options *options)
{
    options->is_named = values[OPTION_RDZV_ENDPOINT] || values[OPTION_MASTER_ADDR];
    if (values[OPTION_RDZV_ENDPOINT])
        return parse_endpoint(values[OPTION_RDZV_ENDPOINT], options);
    uint32_t port = MASTER_PORT_DEFAULT;
    if (!parse_count("with several nodes, --master-port", values[OPTION_MASTER_PORT], 1, UINT16_MAX, &port))
        return false;
    options->port = (uint16_t)port;
    return parse_host("--master-addr", values[OPTION_MASTER_ADDR], options->host);
}

/* With c10d torchrun ignores --node-rank, and so there are many lines in which all nodes give the same. */
static bool parse_rank(const char *const *values, const char *text, uint32_t nodes_max,
                       struct meeting_options *options)
{
    const char *backend = values[OPTION_RDZV_BACKEND] ? values[OPTION_RDZV_BACKEND] : "static";
    bool is_static = strcmp(backend, "static") == 0;
    if (!is_static && strcmp(backend, "c10d") != 0)
        return print_error(
            "--rdzv-backend %s is not supported, and the nodes need no server: give c10d, and one "
            "of them as --rdzv-endpoint",
            backend);
    if (!text) {
        options->has_rank = discover_slurm_tasks(&options->rank) > 1;
        return true;
    }
    options->has_rank = true;
    options->rank_is_binding = is_static;
    if (!parse_count("--node-rank", text, 0, is_static ? nodes_max - 1 : UINT32_MAX, &options->rank))
        return false;
    if (is_static)
        options->hosting = options->rank == 0 ? HOSTS_ALWAYS : HOSTS_NEVER;
    return true;
}

static bool parse_seconds(const char *key, const char *value, int64_t *duration_ms)
{
    uint32_t seconds = 0;
    if (!parse_count(text_format("%s in --rdzv-conf", key).text, value, 0, CONF_SECONDS_MAX, &seconds))
        return false;
    *duration_ms = (int64_t)seconds * 1000;
    return true;
}

static bool take_conf_entry(const char *key, const char *value, struct meeting_options *options)
{
    if (strcmp(key, "join_timeout") == 0 || strcmp(key, "timeout") == 0)
        return parse_seconds(key, value, &options->timeout_ms);
    if (strcmp(key, "last_call_timeout") == 0)
        return parse_seconds(key, value, &options->last_call_ms);
    if (strcmp(key, "is_host") == 0) {
        bool is_host;
        if (!boolean_parse(value, &is_host))
            return print_error("is_host in --rdzv-conf takes true or false, not '%s'", value);
        options->hosting = is_host ? HOSTS_ALWAYS : HOSTS_NEVER;
        return true;
    }
    /* The rest tune torchrun's store and heartbeats. It ignores those that it does not know, too. */
    print_notice("%s in --rdzv-conf has no effect", key);
    return true;
}

static bool parse_conf(const char *list, struct meeting_options *options)
{
    while (list && *list) {
        size_t length = strcspn(list, ",");
        struct fixed_text entry = text_format("%.*s", (int)length, list);
        char key[64], value[256], more;
        if (sscanf(entry.text, " %63[^= ] = %255s %c", key, value, &more) != 2)
            return print_error("--rdzv-conf takes KEY=VALUE,..., and has '%s'", entry.text);
        if (!take_conf_entry(key, value, options))
            return false;
        list += list[length] ? length + 1 : length;
    }
    return true;
}

bool meeting_options_parse(const struct cli_arguments *arguments, uint32_t nodes_max,
                           struct meeting_options *options)
{
    const char *const *values = arguments->values;
    *options = (struct meeting_options){
        .host = "127.0.0.1", .timeout_ms = TIMEOUT_DEFAULT_MS, .last_call_ms = LAST_CALL_DEFAULT_MS};
    if (!parse_address(values, options))
        return false;
    const char *rank = values[OPTION_NODE_RANK];
    if (pod_index() && !options->is_named && !values[OPTION_HOSTS]) {
        if (!pod_find_first(nodes_max, options->host))
            return false;
        options->is_named = true;
        rank = rank ? rank : pod_index();
    }
    options->is_known_by_pods_name =
        !values[OPTION_LOCAL_ADDR] && pod_find_own_name(options->host, options->own_address);
    return parse_rank(values, rank, nodes_max, options) &&
           parse_host("--local-addr", values[OPTION_LOCAL_ADDR], options->own_address) &&
           parse_conf(values[OPTION_RDZV_CONF], options);
}
