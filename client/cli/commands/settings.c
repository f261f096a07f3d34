/* regroup settings: shows what this node's daemon is running with, which its file may no longer say. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/arguments.h"
#include "client/cli/command.h"
#include "client/cli/errors.h"
#include "client/cli/exit_code.h"
#include "client/cli/output/fixed_text.h"
#include "client/cli/output/json.h"
#include "client/cli/query.h"
#include "proto/text.h"

static const char *source_name(Rg__DaemonSetting__Source source)
{
    static const char *const names[] = {"default", "file", "flag"};
    return (size_t)source < sizeof names / sizeof *names ? names[source] : "unknown";
}

static json_t *text_or_null(const char *text)
{
    return *text ? json_from_text(text) : json_null();
}

static void print_json(const Rg__DaemonSettings *settings, const char *node)
{
    json_t *list = allocated(json_array());
    for (size_t i = 0; i < settings->n_settings; i++) {
        const Rg__DaemonSetting *setting = settings->settings[i];
        json_append(list, json_pack("{so so ss sb}", "key", json_from_text(setting->key), "value",
                                    text_or_null(setting->value), "source", source_name(setting->source),
                                    "awaits_restart", setting->awaits_restart));
    }
    json_print(json_pack("{so so so}", "node", json_from_text(node), "file", text_or_null(settings->file),
                         "settings", list));
}

/* A value can be too long for a fixed_text. */
static void print_row(const Rg__DaemonSetting *setting)
{
    char *value = allocated(strdup(*setting->value ? setting->value : "none"));
    text_copy_printable(value, strlen(value) + 1, value);
    printf("%s  %s%s\n", text_format("%-20s  %-7s", setting->key, source_name(setting->source)).text, value,
           setting->awaits_restart ? "  (a restart will change it)" : "");
    free(value);
}

static void print_text(const Rg__DaemonSettings *settings, const char *node)
{
    puts(text_format("node: %s", node).text);
    puts(text_format("file: %s", *settings->file ? settings->file : "none").text);
    printf("\n%-20s  %-7s  VALUE\n", "SETTING", "FROM");
    for (size_t i = 0; i < settings->n_settings; i++)
        print_row(settings->settings[i]);
}

int settings_command(const struct cli_arguments *arguments)
{
    struct querier querier;
    const Rg__DaemonSettings *settings = NULL;
    if (querier_open(&querier, channel_path(arguments->values[OPTION_SOCKET])))
        settings = query_settings(&querier);
    int code = settings ? CODE_OK : CODE_NO_DAEMON;
    if (!settings)
        print_error("%s", querier.error);
    else if (arguments->values[OPTION_JSON])
        print_json(settings, querier.node);
    else
        print_text(settings, querier.node);
    querier_close(&querier);
    return code_after_flush(code);
}
