/* Keeps the tables of addresses and links in step with the views. */
#include "client/backends/tcp/mesh.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum link_ending { END_IN_ORDER, END_BY_RESET };

struct tcp_mesh *tcp_mesh_new(void)
{
    struct tcp_mesh *mesh = calloc(1, sizeof *mesh);
    if (mesh)
        tcp_listener_init(&mesh->listener);
    return mesh;
}

static void end_link(int *link, enum link_ending ending)
{
    if (*link < 0)
        return;
    if (ending == END_BY_RESET)
        tcp_socket_reset(*link);
    else
        close(*link);
    *link = -1;
}

static void end_links(struct tcp_mesh *mesh, enum link_ending ending)
{
    struct tcp_peer_links *links;
    SLIST_FOREACH(links, &mesh->used_links, next_used)
    {
        for (int kind = 0; kind < TCP_LINK_KINDS; kind++) {
            end_link(&links->dialed[kind], ending);
            end_link(&links->accepted[kind], ending);
        }
        links->is_used = false;
    }
    SLIST_INIT(&mesh->used_links);
}

struct tcp_peer_links *tcp_mesh_links_to(struct tcp_mesh *mesh, int peer)
{
    struct tcp_peer_links *links = &mesh->links[peer];
    if (links->is_used)
        return links;
    for (int kind = 0; kind < TCP_LINK_KINDS; kind++)
        links->dialed[kind] = links->accepted[kind] = -1;
    links->is_used = true;
    SLIST_INSERT_HEAD(&mesh->used_links, links, next_used);
    return links;
}

void tcp_mesh_reset_links(struct tcp_mesh *mesh)
{
    end_links(mesh, END_BY_RESET);
}

static void forget_members(struct tcp_mesh *mesh)
{
    free(mesh->addresses);
    free(mesh->links);
    mesh->addresses = NULL;
    mesh->links = NULL;
    mesh->size = 0;
}

void tcp_mesh_free(struct tcp_mesh *mesh)
{
    /* Closing a socket that has unread bytes resets it. That loses nothing here, because on no kind of link
     * does a rank have unread bytes while its own are still on their way. */
    end_links(mesh, END_IN_ORDER);
    tcp_listener_close(&mesh->listener);
    forget_members(mesh);
    free(mesh);
}

static void enter_view(struct tcp_mesh *mesh, const regroup_build *build)
{
    mesh->rank = build->rank;
    mesh->size = build->size;
    mesh->hello.rank = build->rank;
    memcpy(mesh->hello.token, build->token, sizeof build->token);
    tcp_listener_set_token(&mesh->listener, build->token);
    /* A link that was left over would carry the bytes of an interrupted step into this view. */
    assert(SLIST_EMPTY(&mesh->used_links));
}

regroup_result tcp_mesh_start(struct tcp_mesh *mesh, const regroup_build *build)
{
    forget_members(mesh);
    regroup_result result = tcp_listener_open(&mesh->listener, build->host);
    if (result != REGROUP_OK)
        return result;
    mesh->addresses = calloc(build->size, sizeof *mesh->addresses);
    mesh->links = calloc(build->size, sizeof *mesh->links);
    if (!mesh->addresses || !mesh->links)
        return regroup_fail(REGROUP_FAILED, "there is no memory for the links of %d ranks", build->size);
    mesh->addresses[build->rank] = mesh->listener.address;
    mesh->hello = (struct tcp_hello){.magic = TCP_MAGIC};
    enter_view(mesh, build);
    return REGROUP_OK;
}

regroup_result tcp_mesh_shrink(struct tcp_mesh *mesh, const regroup_build *build)
{
    if (mesh->size - build->removed_count != build->size)
        return regroup_fail(REGROUP_INTERRUPTED, "removing %d of %d ranks does not leave %d",
                            build->removed_count, mesh->size, build->size);

    /* The survivors keep their order and close the gaps. The removed ranks ascend. */
    int removed_so_far = 0;
    for (int rank = 0; rank < mesh->size; rank++) {
        if (removed_so_far < build->removed_count && build->removed[removed_so_far] == rank)
            removed_so_far++;
        else
            mesh->addresses[rank - removed_so_far] = mesh->addresses[rank];
    }
    memcpy(mesh->hello.parent_token, mesh->hello.token, sizeof mesh->hello.token);
    enter_view(mesh, build);
    return REGROUP_OK;
}

/* The token is all that the listener has checked, so the rest of the hello is not trusted. */
static void add_accepted_link(struct tcp_mesh *mesh, const struct tcp_handshake *handshake)
{
    assert(handshake->state == TCP_HANDSHAKE_ADMITTED);
    uint32_t rank = handshake->hello.rank;
    uint32_t kind = handshake->hello.link_kind;
    bool is_in_range = rank < (uint32_t)mesh->size && kind < TCP_LINK_KINDS;
    int *link = is_in_range ? &tcp_mesh_links_to(mesh, (int)rank)->accepted[kind] : NULL;
    if (link && *link < 0)
        *link = handshake->fd;
    else
        tcp_socket_reset(handshake->fd);
}

regroup_result tcp_mesh_accept(struct tcp_mesh *mesh, const int *link)
{
    while (*link < 0) {
        struct tcp_handshake admitted;
        regroup_result result = tcp_listener_admit(&mesh->listener, &admitted);
        if (result != REGROUP_OK || admitted.fd < 0)
            return result;
        add_accepted_link(mesh, &admitted);
    }
    return REGROUP_OK;
}
