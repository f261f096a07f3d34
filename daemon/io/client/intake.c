#include "daemon/io/client/intake.h"

#include <errno.h>
#include <stdbool.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/io/client/closer.h"
#include "daemon/io/client/page_watch.h"

enum { LEFTOVER_BYTES_MAX = 4096, LEFTOVER_READS_MAX = 4 };

struct glimpse {
    ssize_t size;
    int copy;      /* of the first descriptor among those bytes, or -1 */
    bool has_more; /* descriptors, of which there is no copy */
};

/* Everything stays in the socket. The kernel may show descriptors that belong to later bytes. */
static struct glimpse look(int fd, struct iovec space)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr header = {
        .msg_iov = &space, .msg_iovlen = 1, .msg_control = control, .msg_controllen = CMSG_LEN(sizeof(int))};
    struct glimpse glimpse = {recvmsg(fd, &header, MSG_PEEK | MSG_CMSG_CLOEXEC), .copy = -1};
    if (glimpse.size <= 0)
        return glimpse;
    struct cmsghdr *rights = CMSG_FIRSTHDR(&header);
    if (rights && rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len == CMSG_LEN(sizeof(int)))
        memcpy(&glimpse.copy, CMSG_DATA(rights), sizeof(int));
    glimpse.has_more = header.msg_flags & MSG_CTRUNC;
    return glimpse;
}

struct intake intake_read(int fd, void *space, size_t room)
{
    struct glimpse glimpse = look(fd, (struct iovec){space, room});
    struct intake intake = {.outcome = INTAKE_END, .page_fd = -1};
    if (glimpse.size < 0 && (errno == EAGAIN || errno == EINTR)) {
        intake.outcome = INTAKE_NOTHING;
    } else if (glimpse.copy >= 0 && (glimpse.has_more || !page_file_is_sound(glimpse.copy))) {
        closer_take(glimpse.copy);
        intake.outcome = INTAKE_NOT_A_PAGE;
    } else if (glimpse.has_more) {
        intake.outcome = INTAKE_NO_DESCRIPTOR;
    } else if (glimpse.size > 0) {
        ssize_t got = recv(fd, space, (size_t)glimpse.size, 0);
        intake = (struct intake){INTAKE_BYTES, got > 0 ? (size_t)got : 0, glimpse.copy};
    }
    return intake;
}

void intake_prepare(int fd)
{
    /* Or a read would skip urgent bytes that the look did not show, and close what came with them. */
    setsockopt(fd, SOL_SOCKET, SO_OOBINLINE, &(int){1}, sizeof(int));
}

static bool holds_no_descriptor(int fd)
{
    char leftover[LEFTOVER_BYTES_MAX];
    struct msghdr header = {.msg_iov = &(struct iovec){leftover, sizeof leftover}, .msg_iovlen = 1};
    ssize_t size = recvmsg(fd, &header, MSG_PEEK);
    int unread = -1; /* the look must have reached all of them */
    return size >= 0 && !(header.msg_flags & MSG_CTRUNC) && ioctl(fd, FIONREAD, &unread) == 0 &&
           unread == size;
}

static bool discard_some(int fd)
{
    char leftover[LEFTOVER_BYTES_MAX];
    struct intake intake = intake_read(fd, leftover, sizeof leftover);
    if (intake.page_fd >= 0)
        close(intake.page_fd);
    return intake.outcome == INTAKE_BYTES;
}

/* A refused member's page is read, so that its retries need no thread of a daemon that may have none. */
void intake_close(int fd)
{
    shutdown(fd, SHUT_RDWR); /* nothing more can come */
    for (int reads = 0; !holds_no_descriptor(fd); reads++) {
        if (reads == LEFTOVER_READS_MAX || !discard_some(fd)) {
            closer_take(fd);
            return;
        }
    }
    close(fd);
}
