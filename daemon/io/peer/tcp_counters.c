#include "daemon/io/peer/tcp_counters.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

struct link_counters tcp_counters_read(int fd)
{
    struct tcp_info info = {0};
    socklen_t size = sizeof info;
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size);
    return (struct link_counters){.sent = info.tcpi_data_segs_out,
                                  .resent = info.tcpi_total_retrans,
                                  .is_blocked = info.tcpi_retransmits > 0};
}
