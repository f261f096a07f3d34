/* Maps a member's page, and waits on its robust futex: the first sign of the member's death. */
#ifndef DAEMON_IO_CLIENT_PAGE_WATCH_H
#define DAEMON_IO_CLIENT_PAGE_WATCH_H

#include <stdbool.h>

#include <uv.h>

#include "proto/page.h"

struct page_watch;

#define PAGE_FILE_RULE "the shared page must be a memfd of 4096 bytes, sealed against resizing"

/* Whether the file is safe to map, and quick to close. */
bool page_file_is_sound(int fd);

/* For a sound file, which it does not take over. died runs on the loop. On failure, says what is wrong with
 * the file, or sets NULL if the daemon lacks the means. An urgent one may use the reserve, and does without a
 * thread, and so without died, if none can start. */
struct page_watch *page_watch_start(uv_loop_t *loop, int fd, bool is_urgent, void (*died)(void *context),
                                    void *context, const char **fault);

struct page *page_watch_page(const struct page_watch *watch);

/* No callback follows. The page is unmapped once the waiting thread has ended. */
void page_watch_stop(struct page_watch *watch);

#endif
