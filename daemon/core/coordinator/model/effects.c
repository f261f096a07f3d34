#include "daemon/core/coordinator/model/effects.h"

void effect_send(struct coordinator *coordinator, const char *node, const Rg__ToAgent *message)
{
    coordinator->effects.send(coordinator->effects.context, node, message);
}

void effect_broadcast(struct coordinator *coordinator, const struct group_state *group,
                      const Rg__ToAgent *message)
{
    for (size_t i = 0; i < group->node_count; i++)
        effect_send(coordinator, group->nodes[i].name, message);
}

void effect_reply(struct coordinator *coordinator, const char *node, uint64_t session_id,
                  Rg__ToClient *message)
{
    Rg__Reply *reply = MESSAGE(Reply, reply, .session_id = session_id, .message = message);
    effect_send(coordinator, node, TO_AGENT(REPLY, reply, reply));
}

void effect_answer(struct coordinator *coordinator, const char *node, uint64_t session_id, Rg__Answer *answer)
{
    effect_reply(coordinator, node, session_id, TO_CLIENT(ANSWER, answer, answer));
}

void effect_answer_done(struct coordinator *coordinator, const char *node, uint64_t session_id)
{
    Rg__Done done = RG__DONE__INIT;
    effect_answer(coordinator, node, session_id, ANSWER(DONE, done, &done));
}

void effect_refuse(struct coordinator *coordinator, const char *node, uint64_t session_id,
                   Rg__Refusal__Code code, const char *why)
{
    effect_reply(coordinator, node, session_id, TO_CLIENT(REFUSAL, refusal, REFUSAL(code, (char *)why)));
}

void effect_propose(struct coordinator *coordinator, Rg__Entry *entry)
{
    entry->time_us = coordinator->now.wall_us;
    if (entry->body_case == RG__ENTRY__BODY_VIEW)
        entry->needs_version = state_version_needed(entry->view->settings);
    coordinator->effects.propose(coordinator->effects.context, entry);
}

/* It travels inside a Recovery, since a daemon stops at a kind of entry that it does not know. */
void effect_propose_wait(struct coordinator *coordinator, Rg__Wait *wait)
{
    effect_propose(coordinator, ENTRY(RECOVERY, recovery, MESSAGE(Recovery, recovery, .wait = wait)));
}

void effect_propose_note(struct coordinator *coordinator, uint32_t uid, char *group, Rg__TaskNote *note)
{
    Rg__StoredNote *stored = MESSAGE(StoredNote, stored_note, .uid = uid, .name = group, .note = note);
    effect_propose(coordinator, ENTRY(RECOVERY, recovery, MESSAGE(Recovery, recovery, .note = stored)));
}

void effect_random(struct coordinator *coordinator, void *bytes, size_t size)
{
    coordinator->effects.random(coordinator->effects.context, bytes, size);
}

void effect_warn(struct coordinator *coordinator, const char *text)
{
    coordinator->effects.warn(coordinator->effects.context, text);
}
