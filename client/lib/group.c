/* The handle itself: making and freeing it, and the checks and steps that many calls share. */
#include "client/lib/group.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

regroup_group *group_create(void)
{
    regroup_group *group = calloc(1, sizeof *group);
    if (!group)
        return NULL;
    pthread_mutex_init(&group->lock, NULL);
    pthread_cond_init(&group->opener.wakeup, NULL);
    group->references = 1;
    group->page_fd = -1;
    group->link.channel.fd = -1;
    group->view_ready.fd = -1;
    group->step_over.fd = -1;
    group->build_cancelled.fd = -1;
    group->store_backlog.fd = -1;
    group->shown_handles = group->handles[0];
    transfers_init(&group->transfers);
    return group;
}

static void init_liveness_mutex(pthread_mutex_t *mutex)
{
    pthread_mutexattr_t robust;
    pthread_mutexattr_init(&robust);
    pthread_mutexattr_setpshared(&robust, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
    /* In a sandbox without robust futexes, only the socket tells of a death. */
    if (pthread_mutex_init(mutex, &robust) != 0)
        pthread_mutex_init(mutex, NULL);
    pthread_mutexattr_destroy(&robust);
}

static bool make_page(regroup_group *group)
{
    group->page_fd = memfd_create("regroup", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (group->page_fd < 0 || ftruncate(group->page_fd, PAGE_BYTES) != 0)
        return false;
    /* The daemon maps only a page that cannot shrink under it. */
    if (fcntl(group->page_fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0)
        return false;
    struct page *page = mmap(NULL, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, group->page_fd, 0);
    if (page == MAP_FAILED)
        return false;
    madvise(page, PAGE_BYTES, MADV_DONTFORK);
    page->magic = PAGE_MAGIC;
    page->version = PAGE_VERSION;
    init_liveness_mutex(&page->liveness_mutex.mutex);
    group->page = page;
    return true;
}

bool group_open_descriptors(regroup_group *group)
{
    return make_page(group) && poll_flag_open(&group->view_ready) && poll_flag_open(&group->step_over) &&
           poll_flag_open(&group->build_cancelled) && poll_flag_open(&group->store_backlog);
}

int group_start_thread(regroup_group *group, pthread_t *thread, void *(*run)(void *group))
{
    /* The thread inherits the mask. */
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int error = pthread_create(thread, NULL, run, group);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return error;
}

void group_close_descriptors(regroup_group *group)
{
    group_lock(group);
    fork_hold_off(); /* since a child closes the numbers that it finds here */
    channel_close(&group->link.channel);
    if (group->page_fd >= 0)
        close(group->page_fd);
    group->page_fd = -1;
    fork_allow();
    poll_flag_close(&group->view_ready);
    poll_flag_close(&group->step_over);
    poll_flag_close(&group->build_cancelled);
    poll_flag_close(&group->store_backlog);
    poll_flag_close(&group->transfers.wakeup);
    group_unlock_quietly(group);
}

void group_free(regroup_group *group)
{
    group_close_descriptors(group);
    if (group->page)
        munmap(group->page, PAGE_BYTES);
    member_free(&group->member);
    listed_forget_view(group);
    app_view_free(group->built);
    app_view_free(group->shown);
    free(group->protected_state.regions);
    pthread_cond_destroy(&group->opener.wakeup);
    pthread_mutex_destroy(&group->lock);
    free(group);
}

regroup_result group_report(struct call_outcome outcome)
{
    if (outcome.result == REGROUP_OK)
        return REGROUP_OK;
    return regroup_fail(outcome.result, "%s", outcome.reason);
}

regroup_result group_check_handle(const regroup_group *group, const char *call)
{
    if (!group)
        return regroup_fail(REGROUP_INVALID, "%s was given NULL", call);
    if (group->is_forked)
        return regroup_fail(REGROUP_FAILED, "%s was called in a forked child, which is no member", call);
    return REGROUP_OK;
}

/* Locked. Whatever the builder thread calls is a callback. */
static bool is_in_callback(const regroup_group *group)
{
    if (group->sync || group_is_polling_cancel(group))
        return true;
    return group->builder.stage == BUILDER_RUNNING && pthread_equal(group->builder.thread, pthread_self());
}

regroup_result group_check_caller(regroup_group *group, const char *call)
{
    regroup_result result = group_check_handle(group, call);
    if (result)
        return result;
    group_lock(group);
    if (is_in_callback(group))
        result = regroup_fail(REGROUP_INVALID, "%s was called from a callback", call);
    else if (operation_is_callers(group))
        result =
            regroup_fail(REGROUP_INVALID, "%s was called inside a collective or an open NCCL group", call);
    group_unlock_quietly(group);
    return result;
}

regroup_result group_check_view(const regroup_view *view, const char *call)
{
    const regroup_group *group = group_of_view(view);
    regroup_result result = group_check_handle(group, call);
    if (result)
        return result;
    if (!operation_knows_view(group, view) || view_handle_of(view)->slot != GROUP_SLOT)
        return regroup_fail(
            REGROUP_INVALID,
            "%s needs the view that regroup_begin returned, and not a subgroup's or a callback's", call);
    return REGROUP_OK;
}

const struct app_view *group_current_view(const regroup_group *group)
{
    return group->shown ? group->shown : group->built;
}

regroup_result group_request_change(regroup_group *group, const Rg__PlannedChange *change)
{
    struct member *member = &group->member;
    member_request_change(member, change);
    while (member_change_is_pending(member))
        group_wait(group);
    return group_report(member_change_reply(member));
}
