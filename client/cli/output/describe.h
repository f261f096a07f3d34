/* Words for people, the same in every command. */
#ifndef CLIENT_CLI_OUTPUT_DESCRIBE_H
#define CLIENT_CLI_OUTPUT_DESCRIBE_H

#include <stddef.h>
#include <stdint.h>

#include "client.pb-c.h"
#include "client/cli/output/fixed_text.h"

/* "1 member", "3 members" */
struct fixed_text describe_member_count(size_t count);

/* "3 min" */
struct fixed_text describe_duration(uint64_t ms);

/* "3 min ago" */
struct fixed_text describe_age(int64_t then_us, int64_t now_us);

/* "12.3 ms (fence 0.1, decide 0.2, rebuild 12.0)" */
struct fixed_text describe_timing(const Rg__Timing *timing);

/* "12.3 ms", "4.2 s", "3.5 min", "2.0 h" */
struct fixed_text describe_span(uint64_t us);

/* "3.1 s (noticing 3.0 s, rebuilding 52.0 ms, repeating 31.5 ms)", without the phases under a hundredth of it
 */
struct fixed_text describe_lost_time(const Rg__LostTime *lost);

/* "stall_timeout, 10min", "none" */
struct fixed_text describe_limit(const Rg__Limit *limit);

/* "member 3 (node-b, pid 4711)" */
struct fixed_text describe_member(const Rg__Member *member);

/* What happened, without the time or the group. */
struct fixed_text describe_event(const Rg__Event *event);

/* "SIGKILL" */
struct fixed_text describe_signal(int number);

/* "exited with code 3", "was killed by SIGKILL" */
struct fixed_text describe_exit(int wait_status);

/* "unknown" for a state that a newer daemon has added. */
const char *group_state_name(Rg__GroupStatus__State state);
const char *node_state_name(Rg__NodeStatus__State state);

/* A sentence on what makes a member go by this rule. */
const char *rule_meaning(Rg__Rule rule);

#endif
