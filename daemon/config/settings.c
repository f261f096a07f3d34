/* The table of settings, and all that is made from it: look-ups, reloads, the help and a sample file. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/config/internal.h"
#include "daemon/core/base.h"
#include "proto/channel.h"
#include "proto/envelope.h"
#include "proto/text.h"

#define FIELD(name) .offset = offsetof(struct config, name), .size = sizeof((struct config *)0)->name

enum { KEY_LETTERS_MAX = 40, TYPOS_MAX = 2 };

const struct config_setting config_settings[] = {
    {.key = "socket",
     FIELD(socket),
     .type = &socket_type,
     .default_value = DEFAULT_SOCKET_PATH,
     .help = "Where members and the CLI connect."},
    {.key = "node", FIELD(node), .type = &name_type, .help = "This node's name, if not the host's."},
    {.key = "labels",
     FIELD(labels),
     .type = &labels_type,
     .reloads = true,
     .help = "What 'regroup nodes' says of this node, such as rack=r12."},
    {.key = "voters",
     FIELD(voters),
     .type = &voters_type,
     .help = "The daemons that keep the log. Without any, this one has no peers."},
    {.key = "listen",
     FIELD(listen),
     .type = &address_type,
     .help = "Where a voter listens, if not at its address in voters."},
    {.key = "state_dir",
     FIELD(state_dir),
     .type = &path_type,
     .help = "A voter's folder for the log. A daemon with no peers falls back on SOCKET.state."},
    {.key = "key_file",
     FIELD(key_file),
     .type = &path_type,
     .help = "The cluster's key, from 'regroup keygen'. A daemon with peers needs it."},
    {.key = "replace_voters_after",
     FIELD(replace_voters_after_ms),
     .type = &timeout_type,
     .help = "How long a voter may be silent before a node with listen and state_dir takes its place."},
    {.key = "restart_grace",
     FIELD(restart_grace_ms),
     .type = &timeout_type,
     .default_value = "10s",
     .reloads = true,
     .help = "How long a daemon may take to restart, and its members to reconnect."},
    {.key = "silence_timeout",
     FIELD(silence_timeout_ms),
     .type = &timeout_type,
     .default_value = "3s",
     .help = "How long a member or a node may go without a heartbeat."},
    {.key = "stall_notice",
     FIELD(stall_notice_ms),
     .type = &timeout_type,
     .default_value = "10s",
     .reloads = true,
     .help = "How long members may wait before status and the log show a stall."},
    {.key = "quarantine_after",
     FIELD(quarantine_after),
     .type = &failure_count_type,
     .default_value = "3",
     .reloads = true,
     .help = "How many failures of its own quarantine a node. With 0, none do."},
    {.key = "quarantine_window",
     FIELD(quarantine_window_ms),
     .type = &window_type,
     .default_value = "1d",
     .reloads = true,
     .help = "How long a node's failure counts towards that."},
    {.key = "relay_from",
     FIELD(relay_from),
     .type = &node_count_type,
     .default_value = "64",
     .help = "From how many nodes a group votes through relays. With 0, this node takes no part."},
    {.key = "kill_excluded",
     FIELD(kill_excluded),
     .type = &boolean_type,
     .default_value = "true",
     .reloads = true,
     .help = "Kill a frozen or stuck member once it is excluded."},
    {.key = "watch_gpus",
     FIELD(watch_gpus),
     .type = &boolean_type,
     .default_value = "true",
     .help = "Exclude the members on a GPU that NVML says has failed."},
    {.key = "log_level",
     FIELD(log_level),
     .type = &log_level_type,
     .default_value = "info",
     .reloads = true,
     .help = "The least severe lines to log."},
    {.key = "metrics_listen",
     FIELD(metrics_listen),
     .type = &address_type,
     .help = "Where to serve /metrics and /health, to anyone who can connect."},
    {.key = "metrics_per_group",
     FIELD(metrics_per_group),
     .type = &boolean_type,
     .default_value = "false",
     .reloads = true,
     .help = "Also give metrics for each group, which shows every user's group names."},
    {0},
};

_Static_assert(sizeof config_settings / sizeof *config_settings <= CONFIG_SETTINGS_MAX,
               "file.c keeps a line number for each");

static void list_key(char list[TEXT_BYTES_MAX], const char *key)
{
    size_t used = strlen(list);
    snprintf(list + used, TEXT_BYTES_MAX - used, "%s%s", used ? ", " : "", key);
}

/* Levenshtein's distance. */
static size_t count_typos(const char *typed, const char *key)
{
    size_t row[KEY_LETTERS_MAX + 1];
    size_t length = strlen(typed);
    for (size_t i = 0; i <= length; i++)
        row[i] = i;
    for (; *key; key++) {
        size_t diagonal = row[0];
        row[0]++;
        for (size_t i = 1; i <= length; i++) {
            size_t replaced = typed[i - 1] == *key ? diagonal : diagonal + 1;
            diagonal = row[i];
            row[i] = MIN(replaced, MIN(row[i], row[i - 1]) + 1);
        }
    }
    return row[length];
}

/* The keys that are nearest in spelling. Failing that, those that contain the typed one or are contained in
 * it. */
static void list_likely_keys(const char *typed, char list[TEXT_BYTES_MAX])
{
    for (size_t typos = 1; typos <= TYPOS_MAX && !*list; typos++)
        for (const struct config_setting *setting = config_settings; setting->key; setting++)
            if (count_typos(typed, setting->key) == typos)
                list_key(list, setting->key);
    if (*list || strlen(typed) <= TYPOS_MAX)
        return;
    for (const struct config_setting *setting = config_settings; setting->key; setting++)
        if (strstr(setting->key, typed) || strstr(typed, setting->key))
            list_key(list, setting->key);
}

const struct config_setting *setting_find(const char *key, char error[TEXT_BYTES_MAX])
{
    char typed[KEY_LETTERS_MAX + 1] = "";
    for (size_t i = 0; key[i] && i < KEY_LETTERS_MAX; i++)
        typed[i] = key[i] == '-' ? '_' : (char)tolower((unsigned char)key[i]);
    for (const struct config_setting *setting = config_settings; setting->key; setting++)
        if (strcmp(typed, setting->key) == 0)
            return setting;

    char shown[100];
    char list[TEXT_BYTES_MAX] = "";
    text_copy_printable(shown, sizeof shown, key);
    list_likely_keys(typed, list);
    if (*list) {
        snprintf(error, TEXT_BYTES_MAX, "there is no setting '%s'; did you mean %.350s?", shown, list);
        return NULL;
    }
    for (const struct config_setting *setting = config_settings; setting->key; setting++)
        list_key(list, setting->key);
    snprintf(error, TEXT_BYTES_MAX, "there is no setting '%s'; there are %.350s", shown, list);
    return NULL;
}

bool setting_apply(const struct config_setting *setting, const char *value, Rg__DaemonSetting__Source source,
                   struct config *config, char error[TEXT_BYTES_MAX])
{
    char hint[TEXT_BYTES_MAX] = "";
    char *field = (char *)config + setting->offset;
    memset(field, 0, setting->size); /* so that config_adopt can compare fields with memcmp */
    config->origins[setting - config_settings].source = source;
    if (setting->type->parse(value, field, setting->size, hint))
        return true;
    char shown[200];
    text_copy_printable(shown, sizeof shown, value);
    int used = snprintf(error, TEXT_BYTES_MAX, "%s is '%s', and must be %s%s", setting->key, shown,
                        setting->type->takes, *hint ? "; " : "");
    text_copy_printable(error + used, TEXT_BYTES_MAX - used, hint);
    return false;
}

struct config_changes config_adopt(struct config *config, const struct config *fresh)
{
    struct config_changes changes = {0};
    for (const struct config_setting *setting = config_settings; setting->key; setting++) {
        char *field = (char *)config + setting->offset;
        const char *fresh_field = (const char *)fresh + setting->offset;
        bool differs = memcmp(field, fresh_field, setting->size) != 0;
        size_t index = (size_t)(setting - config_settings);
        if (differs && !setting->reloads)
            config->origins[index].awaits_restart = true;
        else
            config->origins[index] = fresh->origins[index];
        if (!differs)
            continue;
        if (setting->reloads) {
            memcpy(field, fresh_field, setting->size);
            list_key(changes.taken, setting->key);
        } else {
            list_key(changes.left, setting->key);
        }
    }
    return changes;
}

/* The caller frees the text. */
static char *format_value(const struct config_setting *setting, const struct config *config)
{
    char *text = allocate(PATH_MAX + 1, 1); /* no value is longer than a path */
    setting->type->format((const char *)config + setting->offset, text, PATH_MAX + 1);
    return text;
}

Rg__DaemonSettings *config_describe(const struct config *config, const struct config_source *source)
{
    Rg__DaemonSetting described[CONFIG_SETTINGS_MAX], *pointers[CONFIG_SETTINGS_MAX];
    size_t count = 0;
    for (; config_settings[count].key; count++) {
        described[count] = *MESSAGE(DaemonSetting, daemon_setting, .key = (char *)config_settings[count].key,
                                    .value = format_value(&config_settings[count], config),
                                    .source = config->origins[count].source,
                                    .awaits_restart = config->origins[count].awaits_restart);
        pointers[count] = &described[count];
    }
    Rg__DaemonSettings *borrowed =
        MESSAGE(DaemonSettings, daemon_settings, .n_settings = count, .settings = pointers);
    if (source->file)
        borrowed->file = (char *)source->file;
    Rg__DaemonSettings *owned = message_clone(&borrowed->base);
    for (size_t i = 0; i < count; i++)
        free(described[i].value);
    return owned;
}

void config_print_help(FILE *out)
{
    for (const struct config_setting *setting = config_settings; setting->key; setting++) {
        const char *shown_default = setting->default_value ? setting->default_value : "none";
        fprintf(out, "  %-20s %s\n", setting->key, setting->help);
        fprintf(out, "  %-20s (%s; default %s%s)\n", "", setting->type->takes, shown_default,
                setting->reloads ? "; reloads" : "");
    }
}

void config_print_file(FILE *out)
{
    fputs("# Settings of regroupd, each shown with its default. Flags override this file.\n"
          "# Check it with: regroupd --config FILE --check-config\n",
          out);
    for (const struct config_setting *setting = config_settings; setting->key; setting++) {
        fprintf(out, "\n# %s\n", setting->help);
        fprintf(out, "# Takes %s. A change needs a %s.\n", setting->type->takes,
                setting->reloads ? "reload" : "restart");
        if (setting->default_value)
            fprintf(out, "#%s = %s\n", setting->key, setting->default_value);
        else
            fprintf(out, "#%s =\n", setting->key);
    }
}
