#include "client/cli/completion.h"

#include <ctype.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/output/phrase.h"
#include "client/cli/query.h"
#include "proto/text.h"

/* The user's shell waits meanwhile. */
enum { PATIENCE_S = 2 };

struct request {
    const struct command *commands, *command; /* the second is NULL until one is named */
    size_t command_count;
    const char *socket;
    const char *operands[OPERANDS_MAX];
    int operand_count;
    bool options_ended;
    enum option open_option; /* the one whose value is being typed, or OPTION_COUNT */
    const char *word, *stem; /* the stem is the word without any "--option=" */
};

/* Only names are offered, which hold nothing that a shell would run. */
static void offer(const struct request *request, const char *candidate)
{
    if (name_is_valid(candidate) && strncmp(candidate, request->stem, strlen(request->stem)) == 0)
        printf("%.*s%s\n", (int)(request->stem - request->word), request->word, candidate);
}

static void offer_groups(const struct request *request, struct querier *querier)
{
    const Rg__Status *status = query_status(querier, NULL);
    for (size_t i = 0; status && i < status->n_groups; i++)
        offer(request, status->groups[i]->name);
}

static void offer_members(const struct request *request, struct querier *querier)
{
    const Rg__Status *status = query_status(querier, request->operands[0]);
    for (size_t i = 0; status && status->n_groups > 0 && i < status->groups[0]->n_members; i++)
        offer(request, phrase_format("%" PRIu32, status->groups[0]->members[i]->id).text);
}

static void offer_nodes(const struct request *request, struct querier *querier)
{
    const Rg__Nodes *nodes = query_nodes(querier);
    for (size_t i = 0; nodes && i < nodes->n_nodes; i++)
        offer(request, nodes->nodes[i]->name);
}

static void give_up(int number)
{
    _exit(CODE_OK);
}

/* A placeholder is a word of a usage line, or the name of an option's value. */
static int offer_values(const struct request *request, const char *placeholder)
{
    static const struct {
        const char *placeholder;
        void (*offer)(const struct request *request, struct querier *querier);
    } sources[] = {
        {"GROUP", offer_groups}, {"MEMBER", offer_members}, {"NODE", offer_nodes}, {"OLD", offer_nodes}};
    if (islower((unsigned char)*placeholder))
        offer(request, placeholder);
    for (size_t i = 0; i < sizeof sources / sizeof *sources; i++) {
        if (strcmp(placeholder, sources[i].placeholder) != 0)
            continue;
        signal(SIGALRM, give_up);
        alarm(PATIENCE_S);
        struct querier querier;
        if (querier_open(&querier, channel_path(request->socket)))
            sources[i].offer(request, &querier);
        alarm(0);
        querier_close(&querier);
    }
    return strstr(placeholder, "FILE") || strstr(placeholder, "PATH") || strstr(placeholder, "DIR")
               ? CODE_FAILED
               : CODE_OK;
}

static int offer_operand(const struct request *request)
{
    if (request->command->operands == TAKES_PROGRAM)
        return CODE_FAILED;
    if (request->operand_count >= request->command->operands)
        return CODE_OK;
    const char *at = request->command->usage;
    for (int i = 0; i < request->operand_count; i++)
        at += strcspn(at, " ") + 1;
    at += *at == '[';
    return offer_values(request, phrase_format("%.*s", (int)strcspn(at, " ]"), at).text);
}

static int offer_all(const struct request *request)
{
    if (request->open_option != OPTION_COUNT)
        return offer_values(request, option_form(request->open_option)->value);
    if (*request->word == '-' && !request->options_ended) {
        uint64_t allowed = (request->command ? request->command : request->commands)->options;
        for (enum option i = 0; i < OPTION_COUNT; i++)
            if (allowed >> i & 1)
                offer(request, option_form(i)->name);
        return CODE_OK;
    }
    if (request->command)
        return offer_operand(request);
    for (size_t i = 0; i < request->command_count; i++)
        offer(request, request->commands[i].name);
    return CODE_OK;
}

/* Opens the option that the word names, if that takes a value. Returns the value if it is in the word. */
static const char *open_option(struct request *request, const char *word)
{
    const char *value = NULL;
    enum option option = request->options_ended ? OPTION_COUNT : option_find(word, &value);
    if (option == OPTION_COUNT || !option_form(option)->value)
        return NULL;
    request->open_option = option;
    return value;
}

static void take_operand(struct request *request, const char *word)
{
    if (request->command) {
        request->options_ended |= request->command->operands == TAKES_PROGRAM;
        if (request->operand_count < OPERANDS_MAX)
            request->operands[request->operand_count++] = word;
    }
    for (size_t i = 0; i < request->command_count && !request->command; i++)
        if (strcmp(word, request->commands[i].name) == 0)
            request->command = &request->commands[i];
}

static void take_word(struct request *request, const char *word)
{
    const char *value = NULL;
    if (request->open_option != OPTION_COUNT)
        value = word;
    else if (strcmp(word, "--") == 0)
        request->options_ended = true;
    else if (*word == '-' && !request->options_ended)
        value = open_option(request, word);
    else
        take_operand(request, word);
    if (value && request->open_option == OPTION_SOCKET)
        request->socket = value;
    if (value)
        request->open_option = OPTION_COUNT;
}

int completion_print(const struct command *commands, size_t count, char **words)
{
    struct request request = {.commands = commands, .command_count = count, .open_option = OPTION_COUNT};
    for (; words[1]; words++)
        take_word(&request, *words);
    request.word = *words;
    bool may_hold_value = request.open_option == OPTION_COUNT && strchr(request.word, '=');
    const char *value = may_hold_value ? open_option(&request, request.word) : NULL;
    request.stem = value ? value : request.word;
    return offer_all(&request);
}
