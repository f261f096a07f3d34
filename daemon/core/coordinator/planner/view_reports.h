/* Everything that the coordinator has learnt about one view. With the view itself, it is the planner's whole
 * input: the other folders write it, and the planner only reads it. */
#ifndef DAEMON_CORE_COORDINATOR_PLANNER_VIEW_REPORTS_H
#define DAEMON_CORE_COORDINATOR_PLANNER_VIEW_REPORTS_H

#include "daemon/core/coordinator/planner/mismatch.h"
#include "daemon/core/coordinator/planner/pending_changes.h"
#include "daemon/core/member_progress.h"
#include "proto/bounds.h"
#include "proto/rules.h"
#include "proto/view.h"

/* What is known of one member. */
struct member_report {
    /* What is held against it. Only view_reports_accuse writes these. They mirror a peer's report, which is
     * input, so no assertion guards their moves:
     *
     *     In detection/   Moves from                              To
     *     accusations.c   any rule or none, but for those below   whatever the agent reports
     *     accusations.c   those of stall.c and bad_nodes.c        a rule of the agent's that is no silence
     *     node_loss.c     none                                    RULE_NODE_LOST, and back
     *     stall.c         none                                    RULE_HUNG
     *     bad_nodes.c     none                                    RULE_UNREACHABLE or RULE_DEGRADED */
    Rg__Rule rule;    /* RULE_NONE while it is in good standing; any other takes it out of the next view */
    char *evidence;   /* set with a rule */
    Rg__Limit *limit; /* the timeout that ran out, if the rule has one */

    /* Its answer to the fence. */
    struct member_progress progress;
    Rg__Calls *calls; /* the collectives of its latest round; or NULL */
    char *build_note; /* what its build was waiting for; or NULL */

    /* These may come at any time. */
    uint64_t voted_round; /* the highest that it has voted for, which is known of the dead too */
    bool is_at_work;      /* its program has begun a round in this view; likewise */
    uint64_t local_step;  /* that it has come to, if it commits locally; likewise */
    uint64_t layout;      /* the shape of its state; LAYOUT_UNDECLARED until it is known */
    bool can_grow;        /* its backend can add ranks to its communicator */
    struct {
        uint64_t round; /* the boundary at which it will stop */
        bool arrived;   /* and it stands there */
    } quiesce_reply;
};

struct view_reports {
    struct member_report *members; /* by rank */
    size_t accused_count;          /* of those with a rule; kept by view_reports_accuse */
    bool all_have_reported;        /* every node has, so a layout that is not known has not been declared */

    /* The first failure that accuses nobody, such as an error of a collective. */
    Rg__Trouble trouble;
    char trouble_detail[TEXT_BYTES_MAX];

    /* From recovery/rebuild.c. */
    bool proceed;           /* the view is deferred, and a member wants another step */
    bool build_has_started; /* so the view's vacancies are closed, and cannot be filled */

    /* From detection/deadlines.c. */
    bool build_overdue;     /* rebuild_timeout has passed */
    bool newcomers_overdue; /* newcomer_timeout has passed */
    bool has_rested;        /* the view has had its communicator for trial_rest_ms */

    /* From voting/votes.c. */
    bool synced;             /* a round has been released, and so has the view's sync, if it has one */
    bool has_stepped;        /* a step has been released, or a round that sets another */
    uint64_t released_round; /* the latest that this coordinator released; or 0 */

    /* From changes/quiesce.c. */
    bool quiescing;   /* this coordinator or an earlier one has asked the members to stop at a boundary */
    bool at_boundary; /* and they all have */

    struct pending_changes pending; /* from changes/review.c */
};

/* Whether its rule is one that is taken back if the member is heard from before the next view is planned. */
static inline bool member_report_is_silent(const struct member_report *member)
{
    return rule_traits(member->rule)->is_silence;
}

/* Frees what the report points to. */
void member_report_free(struct member_report *member);

/* Replaces what is held against the member of this rank, with copies. RULE_NONE clears it. */
void view_reports_accuse(struct view_reports *reports, size_t rank, Rg__Rule rule, const char *evidence,
                         const Rg__Limit *limit);

/* Keeps only the first trouble, since later ones tend to be its effects. Only TROUBLE_FATAL replaces
 * another. TROUBLE_NONE changes nothing. */
void view_reports_note_trouble(struct view_reports *reports, Rg__Trouble trouble, const char *detail);

/* Whether the group has been told to fail, so that its members do not matter any more. */
static inline bool view_reports_order_failure(const struct view_reports *reports)
{
    return reports->trouble == RG__TROUBLE__TROUBLE_FATAL ||
           reports->trouble == RG__TROUBLE__TROUBLE_ABANDONED;
}

/* Whether a member is accused, trouble was reported or a deadline has passed. It takes constant time. */
bool view_reports_show_a_problem(const struct view_reports *reports);

/* How many members have this rule. */
size_t view_reports_count(const Rg__View *view, const struct view_reports *reports, Rg__Rule rule);

/* Whether a replacement can come: the members have a state that they can hand on, or need none. */
bool view_reports_allow_newcomers(const Rg__View *view, const struct view_reports *reports);

/* Looks among the calls that the fence read. If they differ, and text is not NULL, describes how. */
struct mismatch view_reports_find_mismatch(const Rg__View *view, const struct view_reports *reports,
                                           char text[TEXT_BYTES_MAX]);

#endif
