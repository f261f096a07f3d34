#include "proto/labels.h"

#include <stdio.h>
#include <string.h>

#include "proto/text.h"

#define SEPARATORS ", \t\\" /* a backslash is left where a line of the daemon's file went on */

static bool is_word(const char *text)
{
    return *text && !text[strspn(text, LETTERS_AND_DIGITS LABEL_PUNCTUATION)];
}

/* Returns what is wrong with the label, or NULL. */
static const char *add_label(struct labels *labels, const char *label, size_t length)
{
    size_t used = strlen(labels->text);
    const char *comma = used > 0 ? "," : "";
    if (labels->count == LABELS_MAX)
        return "is one too many";
    if (used + strlen(comma) + length >= LABELS_BYTES_MAX)
        return "makes them too long";
    const char *equals = memchr(label, '=', length);
    if (!equals)
        return "is not KEY=VALUE, with no spaces";

    char *key = labels->list[labels->count].key;
    char *value = labels->list[labels->count].value;
    snprintf(key, LABELS_BYTES_MAX, "%.*s", (int)(equals - label), label);
    snprintf(value, LABELS_BYTES_MAX, "%.*s", (int)(label + length - equals - 1), equals + 1);
    if (!is_word(key) || !is_word(value))
        return "needs a key and a value of letters, digits and characters of " LABEL_PUNCTUATION;
    for (size_t i = 0; i < labels->count; i++)
        if (strcmp(labels->list[i].key, key) == 0)
            return "repeats a key";
    snprintf(labels->text + used, LABELS_BYTES_MAX - used, "%s%.*s", comma, (int)length, label);
    labels->count++;
    return NULL;
}

static void clear(struct labels *labels)
{
    labels->count = 0;
    labels->text[0] = '\0';
}

bool labels_parse(const char *text, struct labels *labels, char *why)
{
    clear(labels);
    for (text += strspn(text, SEPARATORS); *text; text += strspn(text, SEPARATORS)) {
        size_t length = strcspn(text, SEPARATORS);
        const char *fault = add_label(labels, text, length);
        if (fault) {
            if (why)
                snprintf(why, TEXT_BYTES_MAX, "'%.*s' %s", length < 60 ? (int)length : 60, text, fault);
            clear(labels);
            return false;
        }
        text += length;
    }
    return true;
}
