/* Which login goes to which registry, for the names that no local registry can have. */
#include "base/encoding.h"
#include "base/json.h"
#include "runtime/docker/auth.h"
#include "tests/unit/unit.h"

#include <stdio.h>
#include <unistd.h>

static const char config[] = "{\"auths\": {"
                             "\"https://index.docker.io/v1/\": {\"username\": \"u\", \"password\": \"hub\"},"
                             "\"https://example.test/v2/\": {\"username\": \"u\", \"password\": \"loose\"},"
                             "\"example.test\": {\"username\": \"u\", \"password\": \"exact\"},"
                             "\"http://example.test:5000\": {\"username\": \"u\", \"password\": \"port\"},"
                             "\"localhost\": {\"username\": \"u\", \"password\": \"local\"},"
                             "\"token.test\": {\"auth\": \"dTo=\", \"identitytoken\": \"t\"}}}";

static void stop(void *loop)
{
    loop_stop(loop);
}

/* The JSON that the engine would get; empty for no header. */
static char *sent_for(const char *image)
{
    char directory[] = "/tmp/toolq-auth-XXXXXX";
    AUTO_FREE char *path = mem_format("%s/config.json", mkdtemp(directory));
    FILE *file = fopen(path, "we");
    struct error err;
    struct loop *loop = loop_new(&err);
    struct buf json = {0};

    ck_assert(file && fputs(config, file) >= 0 && fclose(file) == 0);
    setenv("DOCKER_CONFIG", directory, 1);

    struct auth *auth = auth_find(loop, image, stop, loop);

    loop_run(loop);

    AUTO_FREE char *header = auth_header(auth);

    ck_assert(!header || base64_decode(&json, slice_of(strchr(header, ' ') + 1)));
    auth_free(auth);
    loop_free(loop);
    ck_assert(unlink(path) == 0 && rmdir(directory) == 0);
    return buf_release(&json);
}

TEST(a_login_goes_only_to_its_own_registry)
{
    static const char *const passwords[][2] = {
        {"python:3.12", "hub"},
        {"example.test:5000", "hub"},
        {"team/tools", "hub"},
        {"team/example.test/tools", "hub"},
        {"docker.io/library/python", "hub"},
        {"index.docker.io/team/tools", "hub"},
        {"registry-1.docker.io/team/tools", "hub"},
        {"example.test/tools", "exact"},
        {"example.test:5000/tools:1", "port"},
        {"localhost/tools", "local"},
        {"example.test:500/tools", NULL},
        {"example.test.other.test/tools", NULL},
        {"my.example.test/tools", NULL},
        {"docker.io.other.test/tools", NULL},
        {"Team/tools", NULL},
    };

    for (size_t i = 0; i < ARRAY_SIZE(passwords); i++) {
        AUTO_FREE char *sent = sent_for(passwords[i][0]);
        const char *expected = passwords[i][1];

        ck_assert_msg(expected ? json_string_is(json_get(slice_of(sent), "password"), expected) : !*sent,
                      "%s got `%s`", passwords[i][0], sent);
    }
}

TEST(an_identity_token_is_passed_on)
{
    AUTO_FREE char *sent = sent_for("token.test/tools");

    assert_slice(json_get(slice_of(sent), "identitytoken"), "\"t\"");
}

TEST(the_login_has_the_engines_name_for_the_registry)
{
    AUTO_FREE char *sent = sent_for("python");

    assert_slice(json_get(slice_of(sent), "serveraddress"), "\"https://index.docker.io/v1/\"");
}
