/* Checks the daemon, its cluster and its key. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/arguments.h"
#include "client/cli/commands/doctor/check_results.h"
#include "client/cli/output/fixed_text.h"
#include "client/cli/output/node_summary.h"
#include "client/cli/query.h"
#include "proto/key_file.h"

#define USUAL_KEY_FILE "/etc/regroup/key"

static const char *socket_of(const struct check_results *results)
{
    return channel_path(results->arguments->values[OPTION_SOCKET]);
}

/* False if there is nothing to connect to. */
static bool check_socket_file(struct check_results *results, const char *path)
{
    if (access(path, W_OK) != 0 && errno == EACCES) {
        add_finding(results, SEVERITY_ERROR, "socket", text_format("you may not use %s", path),
                    "Have its owner open it, and the folders above it, to you.");
        return false;
    }
    struct stat file;
    if (stat(path, &file) != 0) {
        struct fixed_text text = text_format("there is no daemon at %s: %m", path);
        if (strcmp(path, DEFAULT_SOCKET_PATH) == 0)
            add_finding(results, SEVERITY_WARNING, "socket", text,
                        "Start regroupd, or launch with 'regroup run', which starts its own.");
        else
            add_finding(results, SEVERITY_ERROR, "socket", text,
                        "Start regroupd there, or correct --socket or REGROUP_SOCKET.");
        return false;
    }
    if (!S_ISSOCK(file.st_mode)) {
        add_finding(results, SEVERITY_ERROR, "socket", text_format("%s is not a socket", path),
                    "Correct --socket or REGROUP_SOCKET, or remove the file and start regroupd.");
        return false;
    }
    return true;
}

static void check_welcome(struct check_results *results, const Rg__Welcome *welcome)
{
    const char *release = *welcome->release ? welcome->release : "of an unknown version";
    struct fixed_text text = text_format("regroupd %s, protocol %" PRIu32, release, welcome->version);
    if (strcmp(welcome->release, REGROUP_VERSION) == 0)
        add_ok(results, "daemon", text);
    else
        add_finding(results, SEVERITY_WARNING, "daemon", text,
                    "It differs from this command. After an upgrade, restart the daemon: jobs go on.");
    snprintf(results->key_file, sizeof results->key_file, "%s", welcome->key_file);
    results->daemon_answers = true;
}

void check_daemon(struct check_results *results)
{
    const char *path = socket_of(results);
    if (!check_socket_file(results, path))
        return;
    struct querier querier;
    if (querier_open(&querier, path)) {
        add_ok(results, "socket", text_format("the daemon of node %s answers at %s", querier.node, path));
        check_welcome(results, querier_welcome(&querier));
    } else {
        const char *advice = "Install the same version of regroup and regroupd.";
        if (querier.failure == FAILURE_TEMPORARY)
            advice = "See the daemon's log, and start it again.";
        add_finding(results, SEVERITY_ERROR, "socket", text_format("%s", querier.error), advice);
    }
    querier_close(&querier);
}

static void check_quorum(struct check_results *results, const Rg__Nodes *nodes)
{
    bool has_no_peers = nodes->n_nodes == 1 && !*nodes->nodes[0]->address;
    if (has_no_peers) {
        add_ok(results, "quorum", text_format("the daemon has no peers, and needs none"));
        return;
    }
    struct quorum_count quorum = count_voters(nodes);
    if (quorum.up > quorum.needed) {
        add_ok(results, "quorum", describe_quorum(quorum));
        return;
    }
    enum finding_severity severity = quorum.up < quorum.needed ? SEVERITY_ERROR : SEVERITY_WARNING;
    const char *advice = "Use 3 or 5 voters, if jobs are to outlast any one node.";
    if (quorum.up < quorum.voters)
        advice = "Start the missing voters, or use 'regroup voter replace'.";
    add_finding(results, severity, "quorum", describe_quorum(quorum), advice);
}

static void check_nodes(struct check_results *results, const Rg__Nodes *nodes)
{
    static const struct {
        const char *check, *label, *advice;
    } faults[] = {
        [NODE_LOST] = {"nodes", "lost", "Check the power, the network and regroupd there."},
        [NODE_DOWN] = {"nodes", "out of touch",
                       "Unless regroupd is restarting there, check it and the network."},
        [NODE_QUARANTINED] =
            {"nodes", "quarantined",
             "'regroup nodes' has their failures. After the repair, use 'regroup undrain NODE'."},
        [NODE_WITH_FAILED_GPU] =
            {"gpus", "with failed GPUs",
             "Reset or replace those in 'regroup nodes', then use 'regroup gpu clear NODE'."},
        [NODE_DEGRADED] = {"nodes", "degraded",
                           "Check their cables and switch ports; 'regroup nodes' has the figures."},
        [NODE_DRAINED] = {"nodes", "drained", "When the work there is done, use 'regroup undrain NODE'."},
    };
    size_t before = results->count;
    for (enum node_condition condition = NODE_LOST; condition < NODE_HEALTHY; condition++) {
        struct fixed_text summary = summarize_nodes(nodes, condition);
        if (*summary.text)
            add_finding(results, SEVERITY_WARNING, faults[condition].check,
                        text_format("%s: %s", faults[condition].label, summary.text),
                        faults[condition].advice);
    }
    if (results->count == before)
        add_ok(results, "nodes", text_format("healthy: %s", summarize_nodes(nodes, NODE_HEALTHY).text));
}

void check_cluster(struct check_results *results)
{
    if (!results->daemon_answers)
        return;
    struct querier querier;
    const Rg__Nodes *nodes = NULL;
    if (querier_open(&querier, socket_of(results)))
        nodes = query_nodes(&querier);
    if (nodes) {
        check_quorum(results, nodes);
        check_nodes(results, nodes);
    } else {
        add_finding(results, SEVERITY_ERROR, "quorum", text_format("%s", querier.error),
                    "Start the missing voters, and check the network and that every node has the same key.");
    }
    querier_close(&querier);
}

static void check_key_file(struct check_results *results, const char *path)
{
    struct stat file;
    struct key_file keys;
    char error[TEXT_BYTES_MAX];
    bool is_seen = stat(path, &file) == 0;
    bool is_hidden = !is_seen && errno == EACCES;
    bool is_exposed =
        is_seen && S_ISREG(file.st_mode) && (file.st_mode & (S_IRGRP | S_IWGRP | S_IROTH | S_IWOTH));
    if (is_exposed)
        add_finding(
            results, SEVERITY_ERROR, "key",
            text_format("other users have access to %s (mode %04o), so the daemon will not start with it",
                        path, file.st_mode & ALLPERMS),
            "Use chmod 600. If others may have read it, rotate it with 'regroup keygen --add'.");
    else if (is_hidden || (is_seen && access(path, R_OK) != 0))
        add_ok(results, "key",
               text_format("%s is closed to you; as root, its contents are checked too", path));
    else if (!key_file_read(path, &keys, error))
        add_finding(results, SEVERITY_ERROR, "key", text_format("%s", error),
                    "Copy it from another node, or for a new cluster make one with 'regroup keygen'.");
    else if (keys.count > 1)
        add_finding(results, SEVERITY_WARNING, "key", text_format("%s holds two keys", path),
                    "Finish the rotation: 'regroup keygen --promote', then '--retire'.");
    else
        add_ok(results, "key", text_format("%s holds a key, and only its owner has access", path));
    explicit_bzero(&keys, sizeof keys);
}

void check_key(struct check_results *results)
{
    const char *named = results->arguments->values[OPTION_KEY_FILE];
    const char *path = results->key_file;
    if (named)
        check_key_file(results, named);
    else if (*path == '/' && (access(path, F_OK) == 0 || errno != ENOENT))
        check_key_file(results, path);
    else if (*path) /* the daemon may have another working folder or mount namespace */
        add_finding(results, SEVERITY_WARNING, "key",
                    text_format("the daemon's key, %s, cannot be found from here", path),
                    "Name it with --key-file. If it is gone, put it back before the daemon restarts.");
    else if (results->daemon_answers)
        add_ok(results, "key", text_format("the daemon has none, and so no peers"));
    else if (access(USUAL_KEY_FILE, F_OK) == 0)
        check_key_file(results, USUAL_KEY_FILE);
}
