/* Checks that a running daemon can serve the job, or prepares the folder of a private one. */
#include "client/cli/run/config/daemon_choice.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/errors.h"
#include "client/cli/exit_code.h"
#include "client/cli/input.h"
#include "client/cli/query.h"
#include "client/cli/run/config/job_key.h"
#include "client/cli/run/config/own_host.h"
#include "client/cli/run/config/task_map.h"
#include "proto/text.h"

#define PRIVATE_ADVICE "add --private on every node, and the job starts daemons of its own"

enum {
    TMPDIR_BYTES_MAX = 70, /* leaves room in a socket's address for the rest of the path */
    WALK_DESCRIPTORS_MAX = 8,
};

/* The socket that the user asked for, or NULL. */
static const char *named_socket(const struct cli_arguments *arguments)
{
    if (arguments->values[OPTION_SOCKET])
        return arguments->values[OPTION_SOCKET];
    if (arguments->values[OPTION_PRIVATE])
        return NULL;
    return getenv_nonempty("REGROUP_SOCKET");
}

/* The first that was given of the options that imply a private daemon, or NULL. */
static const char *private_option(const struct cli_arguments *arguments)
{
    if (arguments->values[OPTION_SET])
        return "--set";
    if (arguments->values[OPTION_KEY_FILE])
        return "--key-file";
    if (arguments->values[OPTION_PORT])
        return "--port";
    return NULL;
}

bool daemon_check_options(const struct cli_arguments *arguments)
{
    if (arguments->values[OPTION_PRIVATE] && arguments->values[OPTION_SOCKET])
        return print_error("--private and --socket exclude each other");
    if (private_option(arguments) && named_socket(arguments))
        return print_error("%s cannot change the daemon at %s; it needs --private", private_option(arguments),
                           named_socket(arguments));
    return true;
}

/* Absolute if that fits an address, so that a member may change its folder before it joins. */
static void set_socket(const char *path, struct run_config *config)
{
    char absolute[PATH_MAX], error[TEXT_BYTES_MAX];
    struct sockaddr_un address;
    bool resolved = *path != '/' && realpath(path, absolute) && channel_address(absolute, &address, error);
    snprintf(config->socket, sizeof config->socket, "%s", resolved ? absolute : path);
}

static bool is_on_host(const Rg__NodeStatus *node, const char *host)
{
    if (host_names_match(node->name, host))
        return true;
    char address[ADDRESS_BYTES_MAX];
    uint16_t port;
    return address_parse(node->address, address, &port) && host_names_match(address, host);
}

static bool cluster_has_host(const Rg__Nodes *nodes, const char *host)
{
    for (size_t i = 0; i < nodes->n_nodes; i++)
        if (nodes->nodes[i]->state != RG__NODE_STATUS__STATE__LOST && is_on_host(nodes->nodes[i], host))
            return true;
    return false;
}

/* One of the job's hosts that the cluster lacks, or NULL. */
static const char *find_missing_host(const Rg__Nodes *nodes, const struct task_map *map)
{
    for (uint32_t host = 0; host < map->hosts.count; host++) {
        if (cluster_has_host(nodes, map->hosts.names[host]) ||
            cluster_has_host(nodes, task_map_host_address(map, host)))
            continue;
        /* A lone daemon may just have another name than this host, so it is clearer to name another host. */
        if (host == map->own.host && nodes->n_nodes == 1)
            return map->hosts.names[host == 0 ? 1 : 0];
        return map->hosts.names[host];
    }
    return NULL;
}

/* A task that comes back may find that other nodes of its job are lost too. */
static bool runs_group(struct querier *querier, const char *name)
{
    const Rg__Status *status = query_status(querier, name);
    return status && status->n_groups > 0 && status->groups[0]->state != RG__GROUP_STATUS__STATE__FORMING;
}

/* torchrun's lines say nothing of daemons, so tasks that have met start their own in place of refusing. */
static bool wants_default_daemon(const struct run_config *config)
{
    const struct task_map *map = &config->task_map;
    struct querier querier;
    bool is_wanted = querier_open(&querier, DEFAULT_SOCKET_PATH);
    if (is_wanted && map->is_from_meeting && map->hosts.count > 1) {
        const Rg__Nodes *nodes = query_nodes(&querier);
        is_wanted = nodes && (!find_missing_host(nodes, map) ||
                              (config->is_returning && runs_group(&querier, config->name)));
    }
    querier_close(&querier);
    return is_wanted;
}

/* Daemons that are not in one cluster would each wait for the other nodes' founders. */
static int check_cluster_has_all_hosts(const struct run_config *config)
{
    if (config->task_map.hosts.count <= 1)
        return CODE_OK;
    struct querier querier;
    const Rg__Nodes *nodes = NULL;
    if (querier_open(&querier, config->socket))
        nodes = query_nodes(&querier);
    const char *missing = nodes ? find_missing_host(nodes, &config->task_map) : NULL;

    int code = CODE_NO_DAEMON;
    if (!nodes)
        print_error("%s; or " PRIVATE_ADVICE, querier.error);
    else if (missing && !runs_group(&querier, config->name))
        print_error(
            "the daemon at %s is not in a cluster with %s, so the nodes would not form one job. Have the "
            "daemons joined in a cluster, or " PRIVATE_ADVICE,
            config->socket, missing);
    else
        code = CODE_OK;
    querier_close(&querier);
    return code;
}

/* Only its user can enter it. */
static bool make_private_folder(struct run_config *config)
{
    const char *parent = getenv("TMPDIR");
    if (!parent || *parent != '/' || strlen(parent) > TMPDIR_BYTES_MAX)
        parent = "/tmp";
    snprintf(config->private_folder, sizeof config->private_folder, "%s/regroup-XXXXXX", parent);
    if (!mkdtemp(config->private_folder))
        return print_error("cannot make a folder for the private daemon in %s: %m", parent);
    /* The daemon makes that folder, and puts its admin socket beside it. */
    snprintf(config->socket, sizeof config->socket, "%.200s/run/socket", config->private_folder);
    return true;
}

int daemon_choose(const struct cli_arguments *arguments, struct run_config *config)
{
    const char *path = named_socket(arguments);
    bool wants_private = arguments->values[OPTION_PRIVATE] || private_option(arguments);
    if (!path && !wants_private && wants_default_daemon(config))
        path = DEFAULT_SOCKET_PATH;
    if (path) {
        set_socket(path, config);
        return check_cluster_has_all_hosts(config);
    }
    if (!make_private_folder(config))
        return CODE_FAILED;
    if (run_config_is_multi_task(config) && !job_key_write(arguments->values[OPTION_KEY_FILE], config))
        return CODE_FAILED;
    return CODE_OK;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    remove(path);
    return 0;
}

void daemon_remove_private_folder(const struct run_config *config)
{
    if (run_config_has_private_daemon(config))
        nftw(config->private_folder, remove_entry, WALK_DESCRIPTORS_MAX, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}
