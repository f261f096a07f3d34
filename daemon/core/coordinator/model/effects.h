/* What the coordinator can do to the world: send to an agent, reply to its client, and propose an entry to
 * the log. Every message is borrowed for the call. */
#ifndef DAEMON_CORE_COORDINATOR_MODEL_EFFECTS_H
#define DAEMON_CORE_COORDINATOR_MODEL_EFFECTS_H

#include "daemon/core/coordinator/model/group_state.h"
#include "proto/envelope.h"

#define ENTRY(which, field, body) MESSAGE(Entry, entry, .body_case = RG__ENTRY__BODY_##which, .field = (body))
#define ANSWER(which, field, body)                                                                           \
    MESSAGE(Answer, answer, .body_case = RG__ANSWER__BODY_##which, .field = (body))

void effect_send(struct coordinator *coordinator, const char *node, const Rg__ToAgent *message);

/* To each node that has a member in the group's view. */
void effect_broadcast(struct coordinator *coordinator, const struct group_state *group,
                      const Rg__ToAgent *message);

/* Each of these goes to the client that has this session with the node's agent. */
void effect_reply(struct coordinator *coordinator, const char *node, uint64_t session_id,
                  Rg__ToClient *message);
void effect_answer(struct coordinator *coordinator, const char *node, uint64_t session_id,
                   Rg__Answer *answer);
void effect_answer_done(struct coordinator *coordinator, const char *node, uint64_t session_id);
void effect_refuse(struct coordinator *coordinator, const char *node, uint64_t session_id,
                   Rg__Refusal__Code code, const char *why);

/* Stamps the entry with the time. It takes effect later, once the log has stored it. */
void effect_propose(struct coordinator *coordinator, Rg__Entry *entry);

/* Proposes the event that says what a group is waiting for. */
void effect_propose_wait(struct coordinator *coordinator, Rg__Wait *wait);

/* Proposes the event that carries a note to the tasks of this user's job. */
void effect_propose_note(struct coordinator *coordinator, uint32_t uid, char *group, Rg__TaskNote *note);

void effect_random(struct coordinator *coordinator, void *bytes, size_t size);

/* Writes to the daemon's own log. */
void effect_warn(struct coordinator *coordinator, const char *text);

#endif
