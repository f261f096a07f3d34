/* Ties together the daemon's acceptors, a dialler for each voter, and the set of links that they make. */
#include "daemon/io/peer/links.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/base.h"
#include "daemon/io/peer/acceptor.h"
#include "daemon/io/peer/dialler.h"
#include "daemon/io/peer/relay_dialler.h"

struct peer_links {
    struct link_set set;
    struct peer_acceptor acceptor;
    struct peer_acceptor relay_acceptor; /* open only while this node is a relay */
    struct address_text relay_address;   /* of that one */
    struct peer_dialler *diallers[VOTERS_MAX];
    size_t dialler_count;
    uint32_t retry_ms_max;
    bool is_closing;
};

struct peer_links *links_open(uv_loop_t *loop, const struct links_settings *settings,
                              struct links_listener listener, char error[TEXT_BYTES_MAX])
{
    struct peer_links *links = allocate(1, sizeof *links);
    links->set.loop = loop;
    links->set.listener = listener;
    links->set.handshake_timeout_ms = settings->handshake_timeout_ms;
    links->retry_ms_max = settings->retry_ms_max;
    link_set_init(&links->set);
    bool listens = settings->listen && *settings->listen;
    bool is_ready = tls_init(&links->set.tls, settings->key_file, error);
    if (is_ready && listens)
        is_ready = acceptor_open(&links->acceptor, &links->set, settings->listen, error);
    if (!is_ready) {
        links_close(links);
        return NULL;
    }
    return links;
}

bool links_reload_keys(struct peer_links *links, const char *key_file, char error[TEXT_BYTES_MAX])
{
    return tls_reload_keys(&links->set.tls, key_file, error);
}

static bool is_dialled(const struct peer_links *links, const char *name)
{
    for (size_t i = 0; i < links->dialler_count; i++)
        if (strcmp(dialler_voter(links->diallers[i])->name, name) == 0)
            return true;
    return false;
}

static void stop_other_diallers(struct peer_links *links, const struct voters *voters)
{
    size_t kept = 0;
    for (size_t i = 0; i < links->dialler_count; i++) {
        const struct voter *dialled = dialler_voter(links->diallers[i]);
        const struct voter *wanted = voters_find(voters, dialled->name);
        if (wanted && strcmp(wanted->address, dialled->address) == 0)
            links->diallers[kept++] = links->diallers[i];
        else
            dialler_stop(links->diallers[i]);
    }
    links->dialler_count = kept;
}

void links_dial(struct peer_links *links, const struct voters *voters)
{
    stop_other_diallers(links, voters);
    if (links->is_closing)
        return;
    for (size_t i = 0; i < voters->count; i++) {
        const struct voter *voter = &voters->list[i];
        if (*voter->address && !is_dialled(links, voter->name))
            links->diallers[links->dialler_count++] = dialler_start(&links->set, voter, links->retry_ms_max);
    }
}

bool links_listen_as_relay(struct peer_links *links, const struct links_listener *listener,
                           const char *own_host, char address[ADDRESS_BYTES_MAX + 1])
{
    if (links->relay_acceptor.count == 0 &&
        !acceptor_open_any_port(&links->relay_acceptor, &links->set, listener, own_host,
                                &links->relay_address))
        return false;
    snprintf(address, ADDRESS_BYTES_MAX + 1, "%s", links->relay_address.with_port);
    return true;
}

void links_stop_listening_as_relay(struct peer_links *links)
{
    acceptor_close(&links->relay_acceptor);
}

void links_dial_relay(struct peer_links *links, const struct links_listener *listener, const char *address)
{
    relay_dial(&links->set, listener, address);
}

bool links_close_ended(struct peer_links *links)
{
    return link_set_close_ended(&links->set);
}

void links_close(struct peer_links *links)
{
    links->is_closing = true; /* the listener hears of each link's end, and may answer with links_dial */
    stop_other_diallers(links, &(struct voters){0});
    acceptor_close(&links->acceptor);
    acceptor_close(&links->relay_acceptor);
    link_set_close_all(&links->set);
    tls_free(&links->set.tls);
    free(links);
}
