/* The daemon's settings, each declared once in config/settings.c. */
#ifndef DAEMON_CONFIG_CONFIG_H
#define DAEMON_CONFIG_CONFIG_H

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/un.h>

#include "daemon/core/voters.h"
#include "daemon/io/log.h"
#include "proto/channel.h"
#include "proto/labels.h"

enum { CONFIG_ERROR_BYTES = 2 * TEXT_BYTES_MAX, CONFIG_SETTINGS_MAX = 32 };

/* The table in settings.c says what each field means. */
struct config {
    char socket[sizeof((struct sockaddr_un *)0)->sun_path - (sizeof ADMIN_SUFFIX - 1)];
    char node[NAME_BYTES_MAX + 1];
    char labels[LABELS_BYTES_MAX];
    struct voters voters; /* none: this daemon has no peers */
    char listen[ADDRESS_BYTES_MAX + 1];
    char state_dir[PATH_MAX]; /* empty on a daemon that can never be a voter */
    char key_file[PATH_MAX];
    uint32_t silence_timeout_ms;
    uint32_t restart_grace_ms;
    uint32_t stall_notice_ms;
    uint32_t replace_voters_after_ms; /* 0: never */
    uint32_t quarantine_after;        /* 0: never */
    uint32_t quarantine_window_ms;
    uint32_t relay_from; /* 0: never */
    bool kill_excluded;
    bool watch_gpus;
    enum log_level log_level;
    char metrics_listen[ADDRESS_BYTES_MAX + 1];
    bool metrics_per_group;

    /* In the order of that table. */
    struct {
        Rg__DaemonSetting__Source source;
        bool awaits_restart;
    } origins[CONFIG_SETTINGS_MAX];
};

/* A setting on the command line. */
struct config_flag {
    char *key;
    const char *value;
};

/* Where the settings come from, kept so that a reload can ask again. */
struct config_source {
    const char *file;          /* or NULL */
    struct config_flag *flags; /* these override the file */
    size_t flag_count;
};

/* On failure, error names the place, the cause and the likely fix. */
bool config_load(const struct config_source *source, struct config *config, char error[CONFIG_ERROR_BYTES]);

/* Where others are to dial this daemon as a voter: its address in voters, or else listen. */
const char *config_voter_address(const struct config *config);

/* Calls warn for whatever is allowed but unwise. */
void config_review(const struct config *config, void (*warn)(const char *text));

/* The names of the settings that differ, with commas between. */
struct config_changes {
    char taken[TEXT_BYTES_MAX];
    char left[TEXT_BYTES_MAX]; /* until a restart */
};

/* Takes over the settings that can change while the daemon runs, and leaves the others. */
struct config_changes config_adopt(struct config *config, const struct config *fresh);

/* Every setting, with where it came from. None is a secret: the key has a file of its own. The caller frees
 * the result with message_free. */
Rg__DaemonSettings *config_describe(const struct config *config, const struct config_source *source);

void config_print_help(FILE *out);

/* A file that explains every setting and changes none. */
void config_print_file(FILE *out);

#endif
