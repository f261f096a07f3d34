/* What one user's connections hold of this daemon. */
#ifndef DAEMON_IO_CLIENT_ACCOUNT_H
#define DAEMON_IO_CLIENT_ACCOUNT_H

#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

enum { BUFFERED_BYTES_PER_USER_MAX = 256 << 20 };

struct account {
    LIST_ENTRY(account) link;
    uint32_t uid;
    size_t connections, buffered_bytes;
    size_t held_pages; /* descriptors that wait for a join */
};

LIST_HEAD(accounts, account);

/* Each counts one connection. An account lasts as long as it has any. */
struct account *account_enter(struct accounts *accounts, uint32_t uid);
void account_leave(struct account *account);

#endif
