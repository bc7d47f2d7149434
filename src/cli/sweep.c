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
};

struct tally {
    bool json, dry_run;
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

static void note_removal(struct tally *tally, const char *host, const char *image)
{
    tally->removed_count++;
    json_comma(&tally->removed);
    buf_append_byte(&tally->removed, '{');
    json_put_text(&tally->removed, "image", image);
    json_put_text(&tally->removed, "docker_host", host);
    buf_append_byte(&tally->removed, '}');
    if (!tally->json)
        printf("%s %s\n", tally->dry_run ? "would remove" : "removed", image);
}

static void sweep_engine(struct tally *tally, const char *host)
{
    struct error err;
    AUTO_STRLIST struct strlist unused = {0};
    AUTO_ADMIN struct admin *admin = admin_open(host, &err);

    if (!admin || !admin_find_unused_images(admin, &tally->wanted, &unused, &err))
        note_error(tally, &err);
    for (size_t i = 0; i < unused.count; i++)
        if (tally->dry_run || admin_remove_image(admin, unused.items[i], &err))
            note_removal(tally, host, unused.items[i]);
        else
            note_error(tally, &err);
}

static void sweep_images(struct tally *tally, const struct policy *policy)
{
    AUTO_STRLIST struct strlist hosts = {0}; /* the default one is empty */

    for (size_t i = 0; i < policy_rule_count(policy); i++) {
        const struct spec *spec = policy_rule(policy, i)->spec;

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
    sweep_images(tally, policy);
    if (tally->json)
        printf("{\"dry_run\":%s,\"images\":%s],\"errors\":%s]}\n", tally->dry_run ? "true" : "false",
               buf_text(&tally->removed), buf_text(&tally->errors));
    else if (tally->removed_count + tally->error_count == 0)
        puts("Nothing to remove.");
    strlist_free(&tally->wanted);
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
        CLI_COMMON_OPTIONS,
    };
    const char *config_path = NULL;
    struct tally tally = {0};
    bool images = false;
    struct error err;

    for (int option; (option = cli_next_option(&sweep_command, argc, argv, options, &config_path)) != -1;) {
        tally.json |= option == OPTION_JSON;
        tally.dry_run |= option == OPTION_DRY_RUN;
        images |= option == OPTION_IMAGES;
    }
    if (optind < argc)
        return cli_misuse(&sweep_command, "takes no arguments");
    if (!images)
        return cli_misuse(&sweep_command, "needs --images; stray containers are removed by any worker");

    AUTO_CONFIG struct config *config = config_load(config_path, &err);

    if (!config)
        return cli_fail(&err);
    log_set_level(LOG_LEVEL_ERROR);
    return sweep(&tally, config->policy);
}

const struct command sweep_command = {
    .name = "sweep",
    .summary = "remove built images that nothing uses",
    .usage = "Usage: toolq sweep --images [OPTION]...\n"
             "Removes the images that toolq built and that neither a rule of this configuration nor\n"
             "a container uses, from each engine that the configuration names.\n\n"
             "      --images          sweep images\n"
             "      --dry-run         say what would go, and remove nothing\n"
             "      --json            print the report as JSON\n" CLI_COMMON_USAGE,
    .run = run,
};
