/* What the agent knows of a group that has members on this node, and of each of those members. */
#ifndef DAEMON_CORE_AGENT_LOCAL_GROUP_H
#define DAEMON_CORE_AGENT_LOCAL_GROUP_H

#include "daemon/core/agent/session.h"
#include "daemon/core/member_progress.h"
#include "proto/view.h"

/* What the agent holds against a member. Only accusation.c writes it. */
struct accusation {
    Rg__Rule rule;                 /* RULE_NONE if there is nothing */
    char evidence[TEXT_BYTES_MAX]; /* for `regroup why` */
    Rg__Limit limit;               /* with RULE_SILENT: the setting whose time ran out */
};

/* What a member has done in the installed view. Each view starts it afresh. */
struct local_member_in_view {
    /* build.c */
    bool has_built;                     /* it has its communicator */
    char build_note[NOTE_BYTES_MAX];    /* what its build waits for, as last read from its page */
    char wanted_key[KEY_BYTES_MAX + 1]; /* whose value it waits for; empty if none */

    /* votes.c */
    struct round_count voted; /* the latest round that it has prepared, or has committed locally */
    uint64_t watched_round;   /* whose release it looks for in its page, and not on its socket */

    /* quiesce.c */
    Rg__QuiesceReply quiesce_reply; /* the latest. Its epoch is 0 until the member has sent one */

    /* fence.c */
    bool is_fenced;                  /* this agent has raised the fence in its page */
    struct member_progress progress; /* as that fence read it */

    /* member_messages.c */
    uint32_t remark_count; /* lines that it has written to the daemon's log */
};

/* A member that the installed view puts on this node. The view alone decides whether it exists, so it may
 * come before its session and may outlive it. */
struct local_member {
    struct local_group *group;
    uint32_t id, pid;    /* as in the view */
    uint64_t session_id; /* as in the view */

    /* NULL once its connection has ended, and before it has reconnected to a daemon that was restarted. The
     * page can be reached only through the session. */
    struct session *session;

    struct accusation accusation;
    uint32_t beats;             /* its heartbeat counter, as last read from its page */
    uint64_t heard_us;          /* its silence, or its absence, counts from here */
    uint64_t layout;            /* as last read from its page */
    uint32_t begun_epoch;       /* likewise */
    uint64_t local_step;        /* likewise, if it commits locally; else 0 */
    uint32_t declaration_count; /* of its layout, since the last tick */

    struct local_member_in_view in_view;
};

/* What has happened to a group in the installed view. Each view starts it afresh. */
struct local_group_in_view {
    uint64_t installed_us;

    /* build.c */
    bool is_build_requested; /* the view is deferred, and the coordinator has asked for its build */
    bool wants_to_proceed;   /* the view is deferred, and a member here wants another step */
    size_t built_count;      /* of the members that have their communicator */

    /* votes.c */
    uint64_t voted_round;        /* of the node's latest vote to this coordinator */
    uint64_t released_round;     /* of the coordinator's latest release */
    uint64_t awaited_round;      /* the highest whose release a member on this node waits for */
    uint64_t sent_awaited_round; /* the same, as of the node's latest vote */
    uint64_t polled_round;       /* one whose release a member on some other node waits for */

    /* positions.c */
    uint64_t positions_sent_us;

    /* quiesce.c */
    bool is_quiescing;      /* the coordinator has asked the members to stop at a boundary */
    uint64_t quiesce_round; /* which is the first from this round on */

    /* fence.c */
    bool is_fencing;           /* every member is to be fenced, including any that is bound later */
    uint64_t fencing_since_us; /* with is_fencing */
    bool wants_call_texts;     /* the coordinator's fence asked which collectives the members had called */

    /* report.c */
    Rg__Trouble trouble; /* the first that the members could not get past */
    char trouble_detail[TEXT_BYTES_MAX];
};

struct local_group {
    LIST_ENTRY(local_group) link;
    Rg__View *view;                /* the installed one, which is always whole and never a difference */
    struct local_member **members; /* in the order of their ranks */
    size_t member_count;           /* 0 only while a view is being installed */
    bool commits_locally;          /* some member here has done so, so votes must be read from the pages */
    uint64_t served_since_us;      /* the daemon has run, with a coordinator, without a break since then */
    uint64_t commit_us;            /* the latest time of a commit that a page here has shown; or 0 */
    bool allows_restart;           /* the page of some member here has shown that */
    char fatal_reason[TEXT_BYTES_MAX]; /* why a member here has asked for the group to fail; or empty */

    struct local_group_in_view in_view;
};

/* Adds a group without a view or members to the agent's list. view_install.c then gives it both. */
struct local_group *local_group_create(struct agent *agent);

/* Takes the group off the list, and destroys its members. */
void local_group_destroy(struct local_group *group);

/* Each returns NULL if the agent has no such group. The second also does if another epoch is installed. */
struct local_group *local_group_find(const struct agent *agent, uint64_t group_id);
struct local_group *local_group_find_in_epoch(const struct agent *agent, uint64_t group_id, uint32_t epoch);

/* Sends the message to each member that is connected. */
void local_group_broadcast(const struct agent *agent, const struct local_group *group,
                           const Rg__ToClient *message);

/* The caller puts it among the group's members. */
struct local_member *local_member_create(const struct agent *agent, struct local_group *group,
                                         const Rg__Member *in_view);

/* Ends the member's session, if it has one. */
void local_member_destroy(struct local_member *member);

/* For a member that is connected. */
struct page *local_member_page(const struct local_member *member);

/* Likewise. Copies from the page what must still be known once the member is dead. */
void local_member_read_page(struct local_member *member);

#endif
