/* A forked child must neither hide its parent's death, by holding its sockets open, nor speak for it. */
#include <unistd.h>

#include "client/lib/group.h"

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, regroup_group) groups; /* all of this process, under the mutex */

void fork_hold_off(void)
{
    pthread_mutex_lock(&mutex);
}

void fork_allow(void)
{
    pthread_mutex_unlock(&mutex);
}

static void drop_in_child(void)
{
    regroup_group *group;
    LIST_FOREACH (group, &groups, fork_entry) {
        group->is_forked = true;
        close(group->link.channel.fd);
        close(group->page_fd);
        transfer_links_drop_in_child(&group->transfers.links);
    }
    LIST_INIT(&groups);
    fork_allow();
}

/* The mutex is held across the fork, so the child finds the list whole. */
static void install_handlers(void)
{
    pthread_atfork(fork_hold_off, fork_allow, drop_in_child);
}

void fork_register(regroup_group *group)
{
    pthread_once(&once, install_handlers);
    fork_hold_off();
    LIST_INSERT_HEAD(&groups, group, fork_entry);
    fork_allow();
}

void fork_unregister(regroup_group *group)
{
    fork_hold_off();
    LIST_REMOVE(group, fork_entry);
    fork_allow();
}
