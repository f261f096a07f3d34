/* regroupd's command line. */
#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/config/config.h"
#include "daemon/core/base.h"
#include "daemon/io/server.h"
#include "proto/text.h"

enum { EXIT_USAGE = 2 };

struct arguments {
    struct config_source source;
    int ready_fd;
    enum { SERVE, CHECK_CONFIG, PRINT_CONFIG, PRINT_HELP, PRINT_VERSION } task;
};

static void print_help(void)
{
    puts("Usage: regroupd [OPTION]...\n"
         "Watches this node's members, and tells the survivors of a failure who is left.\n\n"
         "  --config FILE    read settings from this file, and again on SIGHUP\n"
         "  --set KEY=VALUE  change a setting, whatever the file says\n"
         "  --socket PATH, --node NAME, --voters NAME=HOST:PORT,..., --listen HOST:PORT,\n"
         "  --state-dir DIR, --key-file FILE\n"
         "                   the same as --set for that setting\n"
         "  --check-config   check the settings and exit\n"
         "  --print-config   print a file with every setting and its default, and exit\n"
         "  --ready-fd N     write a byte to this descriptor once clients can connect\n"
         "  --help, --version\n\n"
         "Settings:");
    config_print_help(stdout);
}

/* The key is a copy, so that the command line stays whole for ps. */
static void add_flag(struct config_source *source, const char *key, const char *value)
{
    char *copy = text_clone(key);
    copy[strcspn(copy, "=")] = '\0';
    source->flags = reallocate(source->flags, source->flag_count + 1, sizeof *source->flags);
    source->flags[source->flag_count++] = (struct config_flag){copy, value};
}

static bool take_option(struct arguments *arguments, int option, const char *name, char *error)
{
    uint64_t number;
    switch (option) {
    case 's':
        add_flag(&arguments->source, name, optarg);
        return true;
    case 'S':
        snprintf(error, TEXT_BYTES_MAX, "--set takes KEY=VALUE, not '%.200s'", optarg);
        if (!strchr(optarg, '='))
            return false;
        add_flag(&arguments->source, optarg, strchr(optarg, '=') + 1);
        return true;
    case 'f':
        snprintf(error, TEXT_BYTES_MAX, "--config takes one file");
        if (arguments->source.file || !*optarg)
            return false;
        arguments->source.file = optarg;
        return true;
    case 'r':
        snprintf(error, TEXT_BYTES_MAX, "--ready-fd takes a descriptor's number, not '%.200s'", optarg);
        arguments->ready_fd = number_parse(optarg, INT_MAX, &number) ? (int)number : -1;
        return arguments->ready_fd >= 0;
    case 'c':
        arguments->task = CHECK_CONFIG;
        return true;
    case 'p':
        arguments->task = PRINT_CONFIG;
        return true;
    case 'h':
        arguments->task = PRINT_HELP;
        return true;
    case 'v':
        arguments->task = PRINT_VERSION;
        return true;
    default: /* getopt has said what is wrong */
        snprintf(error, TEXT_BYTES_MAX, "see regroupd --help");
        return false;
    }
}

static bool parse(int argc, char **argv, struct arguments *arguments, char *error)
{
    /* Each 's' is the setting of the same name. */
    static const struct option options[] = {
        {"socket", required_argument, NULL, 's'},    {"node", required_argument, NULL, 's'},
        {"voters", required_argument, NULL, 's'},    {"listen", required_argument, NULL, 's'},
        {"state-dir", required_argument, NULL, 's'}, {"key-file", required_argument, NULL, 's'},
        {"set", required_argument, NULL, 'S'},       {"config", required_argument, NULL, 'f'},
        {"check-config", no_argument, NULL, 'c'},    {"print-config", no_argument, NULL, 'p'},
        {"ready-fd", required_argument, NULL, 'r'},  {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'v'},         {0},
    };
    for (int option, index = 0; (option = getopt_long(argc, argv, "h", options, &index)) != -1;)
        if (!take_option(arguments, option, options[index].name, error))
            return false;
    if (optind < argc)
        snprintf(error, TEXT_BYTES_MAX, "unexpected argument '%.200s': see regroupd --help", argv[optind]);
    return optind == argc;
}

static void print_warning(const char *text)
{
    fprintf(stderr, "regroupd: warning: %s\n", text);
}

/* Sets error if it returns EXIT_USAGE. */
static int run(const struct arguments *arguments, char *error)
{
    struct config config;
    if (arguments->task == PRINT_HELP)
        print_help();
    else if (arguments->task == PRINT_VERSION)
        puts("regroupd " REGROUP_VERSION);
    else if (arguments->task == PRINT_CONFIG)
        config_print_file(stdout);
    else if (!config_load(&arguments->source, &config, error))
        return EXIT_USAGE;
    else if (arguments->task == CHECK_CONFIG)
        config_review(&config, print_warning);
    else
        return server_run(&config, &arguments->source, arguments->ready_fd) ? EXIT_SUCCESS : EXIT_FAILURE;
    return fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    struct arguments arguments = {.ready_fd = -1};
    char error[CONFIG_ERROR_BYTES];
    int status = parse(argc, argv, &arguments, error) ? run(&arguments, error) : EXIT_USAGE;
    if (status == EXIT_USAGE)
        fprintf(stderr, "regroupd: %s\n", error);
    for (size_t i = 0; i < arguments.source.flag_count; i++)
        free(arguments.source.flags[i].key);
    free(arguments.source.flags);
    return status;
}
