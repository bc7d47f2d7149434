#include "base/json.h"
#include "base/log.h"
#include "cli/cli.h"
#include "config/config.h"
#include "runtime/docker/admin.h"

#include <stdio.h>

enum {
    OPTION_JSON = 256
};

static void show_line(const char *line)
{
    fprintf(stderr, "  %s\n", line);
}

/* `err` is NULL if the image is there. */
static void report_json(struct buf *out, const struct spec *spec, bool is_new, const struct error *err)
{
    json_comma(out);
    buf_append_byte(out, '{');
    json_put_text(out, "image", spec->image);
    json_put_text(out, "base_image", spec->recipe.base_image);
    json_put_text(out, "docker_host", spec->docker_host);
    json_put_text(out, "status", err ? "failed" : is_new ? "built" : "current");
    json_put_text(out, "error", err ? err->message : NULL);
    buf_append_byte(out, '}');
}

/* The log has been shown already, so the message goes without it. */
static void report_text(const struct spec *spec, bool is_new, struct error *err)
{
    if (err) {
        *(strstr(err->message, BUILD_LOG_HEADING) ?: strchr(err->message, '\0')) = '\0';
        cli_fail(err);
    }
    printf("%-8s %s\n", err ? "failed" : is_new ? "built" : "current", spec->image);
    fflush(stdout);
}

/* `json` is NULL for a report in text. */
static bool build(const struct spec *spec, struct buf *json)
{
    struct error err;
    bool is_new = false;
    AUTO_ADMIN struct admin *admin = admin_open(spec->docker_host, &err);
    bool ok = admin && admin_build(admin, spec, json ? NULL : show_line, &is_new, &err);

    if (json)
        report_json(json, spec, is_new, ok ? NULL : &err);
    else
        report_text(spec, is_new, ok ? NULL : &err);
    return ok;
}

static int build_all(const struct policy *policy, bool json)
{
    AUTO_STRLIST struct strlist seen = {0};
    AUTO_BUF struct buf out = {0};
    int status = CLI_OK;

    buf_append_text(&out, "{\"images\":[");
    for (size_t i = 0; i < policy_rule_count(policy); i++) {
        const struct spec *spec = policy_rule(policy, i)->spec;

        if (!recipe_needs_build(&spec->recipe))
            continue;

        AUTO_FREE char *key = mem_format("%s %s", spec->image, spec->docker_host ?: "");

        if (strlist_has(&seen, key))
            continue;
        strlist_add(&seen, key);
        if (!build(spec, json ? &out : NULL))
            status = CLI_FAILED;
    }
    if (json)
        printf("%s]}\n", buf_text(&out));
    else if (seen.count == 0)
        puts("Nothing to build: no rule has `language_packages` or `system_packages`.");
    return status;
}

static int run(int argc, char **argv)
{
    static const struct option options[] = {{"json", no_argument, NULL, OPTION_JSON}, CLI_COMMON_OPTIONS};
    const char *config_path = NULL;
    bool json = false;
    struct error err;

    while (cli_next_option(&image_command, argc, argv, options, &config_path) == OPTION_JSON)
        json = true;
    if (argc - optind != 1 || strcmp(argv[optind], "build") != 0)
        return cli_misuse(&image_command, "needs the one word `build`");

    AUTO_CONFIG struct config *config = config_load(config_path, &err);

    if (!config)
        return cli_fail(&err);
    log_set_level(json ? LOG_LEVEL_ERROR : LOG_LEVEL_INFO);
    return build_all(config->policy, json);
}

const struct command image_command = {
    .name = "image",
    .summary = "build the policy's images ahead of their first call",
    .usage = "Usage: toolq image build [OPTION]...\n"
             "Builds the image of each rule that lists packages, unless the engine has it already.\n"
             "Exits with 1 if a build fails.\n\n"
             "      --json            print the outcomes as JSON, and no build log\n" CLI_COMMON_USAGE,
    .run = run,
};
