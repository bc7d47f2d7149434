#include "base/json.h"
#include "base/log.h"
#include "cli/cli.h"
#include "config/config.h"
#include "runtime/docker/admin.h"

#include <stdio.h>

enum {
    OPTION_JSON = 256,
    OPTION_IMAGES,
    OPTION_DRY_RUN,
    OPTION_OLDER_THAN,
};

enum {
    /* A worker gives each of the few steps of a start a minute. */
    DEFAULT_AGE_SECONDS = 600,
    GREATEST_AGE_SECONDS = 365 * 86400,
};

struct tally {
    bool json, dry_run, images;
    double age_seconds;
    struct strlist borrowed;    /* each `container_id` */
    struct strlist wanted;      /* images, by any rule: two hosts may be one engine */
    struct buf removed, errors; /* JSON arrays, not yet closed */
    size_t removed_count, error_count;
};

static void note_error(struct tally *tally, const struct error *err)
{
    tally->error_count++;
    json_comma(&tally->errors);
    json_quote(&tally->errors, slice_of(err->message));
    if (!tally->json)
        cli_fail(err);
}

static void note_removal(struct tally *tally, const char *host, const char *name)
{
    tally->removed_count++;
    json_comma(&tally->removed);
    buf_append_byte(&tally->removed, '{');
    json_put_text(&tally->removed, tally->images ? "image" : "container", name);
    json_put_text(&tally->removed, "docker_host", host);
    buf_append_byte(&tally->removed, '}');
    if (!tally->json)
        printf("%s %s\n", tally->dry_run ? "would remove" : "removed", name);
}

static void sweep_images(struct tally *tally, struct admin *admin, const char *host)
{
    struct error err;
    AUTO_STRLIST struct strlist unused = {0};

    if (!admin_find_unused_images(admin, &tally->wanted, &unused, &err))
        note_error(tally, &err);
    for (size_t i = 0; i < unused.count; i++)
        if (tally->dry_run || admin_remove_image(admin, unused.items[i], &err))
            note_removal(tally, host, unused.items[i]);
        else
            note_error(tally, &err);
}

static void sweep_containers(struct tally *tally, struct admin *admin, const char *host)
{
    struct error err;
    AUTO_STRLIST struct strlist ids = {0};

    if (!admin_find_abandoned(admin, tally->age_seconds, &tally->borrowed, &ids, &err))
        note_error(tally, &err);
    for (size_t i = 0; i < ids.count; i++) {
        bool is_removed = tally->dry_run;

        if (!tally->dry_run && !admin_remove_abandoned(admin, ids.items[i], &is_removed, &err))
            note_error(tally, &err);
        if (is_removed)
            note_removal(tally, host, ids.items[i]);
    }
}

static void sweep_engine(struct tally *tally, const char *host)
{
    struct error err;
    AUTO_ADMIN struct admin *admin = admin_open(host, &err);

    if (admin)
        (tally->images ? sweep_images : sweep_containers)(tally, admin, host);
    else
        note_error(tally, &err);
}

static void sweep_engines(struct tally *tally, const struct policy *policy)
{
    AUTO_STRLIST struct strlist hosts = {0}; /* the default one is empty */

    for (size_t i = 0; i < policy_rule_count(policy); i++) {
        const struct spec *spec = policy_rule(policy, i)->spec;

        if (spec->container_id)
            strlist_add(&tally->borrowed, spec->container_id);
        if (spec->executor != EXECUTOR_DOCKER || spec->container_id)
            continue;
        strlist_add(&tally->wanted, spec->image);
        if (spec->recipe.base_image)
            strlist_add(&tally->wanted, spec->recipe.base_image);
        if (!strlist_has(&hosts, spec->docker_host ?: ""))
            strlist_add(&hosts, spec->docker_host ?: "");
    }
    for (size_t i = 0; i < hosts.count; i++)
        sweep_engine(tally, *hosts.items[i] ? hosts.items[i] : NULL);
}

static int sweep(struct tally *tally, const struct policy *policy)
{
    buf_append_byte(&tally->removed, '[');
    buf_append_byte(&tally->errors, '[');
    sweep_engines(tally, policy);
    if (tally->json)
        printf("{\"dry_run\":%s,\"%s\":%s],\"errors\":%s]}\n", tally->dry_run ? "true" : "false",
               tally->images ? "images" : "containers", buf_text(&tally->removed), buf_text(&tally->errors));
    else if (tally->removed_count + tally->error_count == 0)
        puts("Nothing to remove.");
    strlist_free(&tally->wanted);
    strlist_free(&tally->borrowed);
    buf_free(&tally->removed);
    buf_free(&tally->errors);
    return tally->error_count > 0 ? CLI_FAILED : CLI_OK;
}

static int run(int argc, char **argv)
{
    static const struct option options[] = {
        {"json", no_argument, NULL, OPTION_JSON},
        {"images", no_argument, NULL, OPTION_IMAGES},
        {"dry-run", no_argument, NULL, OPTION_DRY_RUN},
        {"older-than", required_argument, NULL, OPTION_OLDER_THAN},
        CLI_COMMON_OPTIONS,
    };
    const char *config_path = NULL;
    struct tally tally = {.age_seconds = DEFAULT_AGE_SECONDS};
    struct error err;

    for (int option; (option = cli_next_option(&sweep_command, argc, argv, options, &config_path)) != -1;) {
        tally.json |= option == OPTION_JSON;
        tally.dry_run |= option == OPTION_DRY_RUN;
        tally.images |= option == OPTION_IMAGES;
        if (option == OPTION_OLDER_THAN)
            tally.age_seconds = cli_number(&sweep_command, "--older-than", optarg, 0, GREATEST_AGE_SECONDS);
    }
    if (optind < argc)
        return cli_misuse(&sweep_command, "takes no arguments");

    AUTO_CONFIG struct config *config = config_load(config_path, &err);

    if (!config)
        return cli_fail(&err);
    log_set_level(LOG_LEVEL_ERROR);
    return sweep(&tally, config->policy);
}

const struct command sweep_command = {
    .name = "sweep",
    .summary = "remove what dead workers left, or built images that nothing uses",
    .usage = "Usage: toolq sweep [OPTION]...\n"
             "Removes toolq's containers that are old and not running, with their anonymous volumes,\n"
             "from each engine that the configuration names.\n\n"
             "      --older-than S    the age in seconds (default: 600); lower it only if no worker runs\n"
             "      --images          instead, remove the images that toolq built and that neither\n"
             "                        a rule of this configuration nor a container uses\n"
             "      --dry-run         say what would go, and remove nothing\n"
             "      --json            print the report as JSON\n" CLI_COMMON_USAGE,
    .run = run,
};
