/* Reads and closes a client's socket, so that the loop never closes a descriptor that may be slow to close.
 * The kernel closes on the spot what a read does not take, so each read is preceded by a look. */
#ifndef DAEMON_IO_CLIENT_INTAKE_H
#define DAEMON_IO_CLIENT_INTAKE_H

#include <stddef.h>

struct intake {
    enum { INTAKE_BYTES, INTAKE_NOTHING, INTAKE_END, INTAKE_NOT_A_PAGE, INTAKE_NO_DESCRIPTOR } outcome;
    size_t size; /* with INTAKE_BYTES */
    int page_fd; /* the caller's to close; -1 unless a page came with the bytes */
};

void intake_prepare(int fd);
struct intake intake_read(int fd, void *space, size_t room);
void intake_close(int fd);

#endif
