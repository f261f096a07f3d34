/* Closes descriptors away from the loop. One that a client passed can take any time to close, as a lingering
 * socket does, and so can a socket in which such a one waits unread. */
#ifndef DAEMON_IO_CLIENT_CLOSER_H
#define DAEMON_IO_CLIENT_CLOSER_H

enum { CLOSERS_MAX = 256 }; /* threads; then descriptors wait for one */

/* Takes over fd. */
void closer_take(int fd);

/* For the descriptors that wait since none could start. On each turn of the loop. */
void closer_start_threads(void);

#endif
