/* Words for people, the same in every command. A phrase is printable ASCII, cut off where it is full. */
#ifndef CLIENT_CLI_OUTPUT_PHRASE_H
#define CLIENT_CLI_OUTPUT_PHRASE_H

#include "client.pb-c.h"
#include "proto/bounds.h"

struct phrase {
    char text[2 * TEXT_BYTES_MAX];
};

__attribute__((format(printf, 1, 2))) struct phrase phrase_format(const char *format, ...);

/* "1 member", "3 members" */
struct phrase phrase_members(size_t count);

/* "3 min" */
struct phrase phrase_span(uint64_t ms);

/* "3 min ago" */
struct phrase phrase_age(int64_t then_us, int64_t now_us);

/* "12.3 ms (fence 0.1, decide 0.2, rebuild 12.0)" */
struct phrase phrase_timing(const Rg__Timing *timing);

/* "stall_timeout, 10min", "none" */
struct phrase phrase_limit(const Rg__Limit *limit);

/* "member 3 (node-b, pid 4711)" */
struct phrase phrase_who(const Rg__Member *member);

/* What happened, without the time or the group. */
struct phrase phrase_event(const Rg__Event *event);

/* "SIGKILL" */
struct phrase phrase_signal(int number);

/* "exited with code 3", "was killed by SIGKILL" */
struct phrase phrase_exit(int wait_status);

const char *state_name(Rg__GroupStatus__State state);
const char *node_state_name(Rg__NodeStatus__State state);

/* A sentence. */
const char *rule_meaning(Rg__Rule rule);

#endif
