#include "runtime/docker/auth.h"

#include "base/encoding.h"
#include "base/log.h"
#include "runtime/docker/profile.h"
#include "runtime/program.h"

#define HUB "docker.io"
#define HUB_SERVER "https://index.docker.io/v1/"
#define NOT_FOUND "credentials not found in native keychain"
#define TOKEN_USER "<token>" /* a helper's way to say that the secret is an identity token */

struct auth {
    struct loop *loop;
    struct deferred done;
    char *registry; /* HOST[:PORT] */
    char *program;  /* the credential helper, or NULL if logins are in the file */
    struct program *helper;
    struct buf login;     /* the engine's AuthConfig, as JSON; empty for none */
    struct error trouble; /* what kept the lookup from an answer */
};

static struct slice canonical(struct slice host)
{
    bool is_hub = slice_equal(host, SLICE("index." HUB)) || slice_equal(host, SLICE("registry-1." HUB));

    return is_hub ? SLICE(HUB) : host;
}

/* The first part of a name is a host only if it could not be an account on Docker Hub. */
static struct slice registry_of_image(const char *image)
{
    struct slice first = {image, strcspn(image, "/")};
    bool is_host =
        strcspn(image, ".:ABCDEFGHIJKLMNOPQRSTUVWXYZ") < first.size || slice_equal(first, SLICE("localhost"));

    return image[first.size] && is_host ? canonical(first) : SLICE(HUB);
}

/* A key in the file may have a scheme and a path. */
static struct slice registry_of_key(const char *key)
{
    const char *scheme_end = strstr(key, "://");
    const char *host = scheme_end ? scheme_end + strlen("://") : key;

    return canonical((struct slice){host, strcspn(host, "/")});
}

/* The registry's name to helpers and to the engine. */
static const char *server_of(const struct auth *auth)
{
    return strcmp(auth->registry, HUB) == 0 ? HUB_SERVER : auth->registry;
}

static struct slice find_entry(const struct auth *auth, struct slice table)
{
    struct slice found = json_get(table, server_of(auth));

    for (struct json_entry entry = json_entries(table); found.size == 0 && json_next(&entry);) {
        AUTO_FREE char *key = json_to_text(entry.key);

        if (key && slice_equal(registry_of_key(key), slice_of(auth->registry)))
            found = entry.value;
    }
    return found;
}

/* NULL unless `value` is a string with something in it. */
static char *text_of(struct slice value)
{
    return json_string_is(value, "") ? NULL : json_to_text(value);
}

static void keep_login(struct auth *auth, const char *user, const char *password, const char *token)
{
    if (!password && !token)
        return;
    buf_append_byte(&auth->login, '{');
    json_put_text(&auth->login, "serveraddress", server_of(auth));
    json_put_text(&auth->login, "username", user);
    json_put_text(&auth->login, "password", password);
    json_put_text(&auth->login, "identitytoken", token);
    buf_append_byte(&auth->login, '}');
}

static bool read_entry(struct auth *auth, struct slice entry, struct error *err)
{
    AUTO_FREE char *encoded = text_of(json_get(entry, "auth"));
    AUTO_FREE char *user = text_of(json_get(entry, "username"));
    AUTO_FREE char *password = text_of(json_get(entry, "password"));
    AUTO_FREE char *token = text_of(json_get(entry, "identitytoken"));
    AUTO_BUF struct buf pair = {0};

    if (!encoded) {
        keep_login(auth, user, password, token);
        return true;
    }

    char *colon = base64_decode(&pair, slice_of(encoded)) ? strchr(buf_text(&pair), ':') : NULL;

    if (!colon) {
        AUTO_FREE char *path = profile_path(PROFILE_CONFIG);

        return error_set(err, ERROR_INVALID, "its `auth` in %s is not USER:PASSWORD in base64", path);
    }
    *colon = '\0';
    keep_login(auth, pair.data, colon + 1, token);
    return true;
}

static bool read_answer(struct auth *auth, struct slice answer, struct error *err)
{
    struct slice object;

    if (!json_parse(answer, &object, err) || json_type(object) != JSON_OBJECT)
        return error_set(err, ERROR_INVALID, "its answer is not a JSON object");

    AUTO_FREE char *user = text_of(json_get(object, "Username"));
    AUTO_FREE char *secret = text_of(json_get(object, "Secret"));

    if (user && strcmp(user, TOKEN_USER) == 0)
        keep_login(auth, NULL, NULL, secret);
    else
        keep_login(auth, user, secret, NULL);
    return true;
}

static void finish(struct auth *auth)
{
    if (auth->trouble.kind != ERROR_NONE) {
        if (auth->program)
            error_wrap(&auth->trouble, "`echo %s | %s get` failed", server_of(auth), auth->program);
        log_warning("going without a login for %s: %s", auth->registry, auth->trouble.message);
    }
    loop_defer(auth->loop, &auth->done);
}

static void on_answer(void *context, struct slice answer, const struct error *err)
{
    struct auth *auth = context;

    auth->helper = NULL;
    if (err && !memmem(answer.data ?: "", answer.size, NOT_FOUND, strlen(NOT_FOUND)))
        auth->trouble = *err;
    else if (!err && answer.size > 0)
        read_answer(auth, answer, &auth->trouble);
    finish(auth);
}

/* An empty name in `credHelpers` exempts a registry from `credsStore`. */
static void consult(struct auth *auth, struct slice config)
{
    struct slice own = find_entry(auth, json_get(config, "credHelpers"));
    AUTO_FREE char *name = text_of(own.size > 0 ? own : json_get(config, "credsStore"));

    if (!name) {
        read_entry(auth, find_entry(auth, json_get(config, "auths")), &auth->trouble);
        return;
    }
    auth->program = mem_format("docker-credential-%s", name);

    const struct program_request request = {(char *[]){auth->program, "get", NULL}, NULL, server_of(auth)};

    auth->helper = program_start(auth->loop, &request, on_answer, auth, &auth->trouble);
}

struct auth *auth_find(struct loop *loop, const char *image, loop_callback *done, void *context)
{
    struct auth *auth = mem_alloc(sizeof(*auth));
    struct slice registry = registry_of_image(image);
    AUTO_BUF struct buf text = {0};
    struct slice config;

    auth->loop = loop;
    auth->done = (struct deferred){.run = done, .context = context};
    auth->registry = mem_format("%.*s", SLICE_ARG(registry));
    if (profile_read(PROFILE_CONFIG, &text, &config, &auth->trouble))
        consult(auth, config);
    if (!auth->helper)
        finish(auth);
    return auth;
}

/* Padded, in the alphabet for URLs. The engine takes anything else for no login, and does not say so. */
char *auth_header(const struct auth *auth)
{
    AUTO_BUF struct buf value = {0};

    if (auth->login.size == 0)
        return NULL;
    base64_encode(&value, buf_slice(&auth->login));
    for (char *at = buf_text(&value); (at = strpbrk(at, "+/"));)
        *at = *at == '+' ? '-' : '_';
    return mem_format("X-Registry-Auth: %s", value.data);
}

/* The engine passes a registry's 401 or 403 on only as words. */
static bool demands_login(const char *message)
{
    static const char *const signs[] = {
        "unauthorized",  "authentication required",   "authorization failed", "denied:",
        "access denied", "no basic auth credentials", "403 forbidden",
    };

    for (size_t i = 0; i < ARRAY_SIZE(signs); i++)
        if (strcasestr(message, signs[i]))
            return true;
    return false;
}

bool auth_explain(const struct auth *auth, struct error *failure)
{
    if (!demands_login(failure->message))
        return false;

    AUTO_FREE char *source = auth->program ? mem_strdup(auth->program) : profile_path(PROFILE_CONFIG);

    if (auth->trouble.kind != ERROR_NONE)
        error_wrap(failure, "the login for %s is missing, because %s; mend that. The engine said",
                   auth->registry, auth->trouble.message);
    else
        error_wrap(failure,
                   "the login for %s %s %s, or the image's name is wrong; run `docker login %s` as the "
                   "worker's user, or set DOCKER_CONFIG. The engine said",
                   auth->registry,
                   auth->login.size > 0 ? "is wrong or lacks access, as given by" : "is missing from", source,
                   auth->registry);
    return true;
}

void auth_free(struct auth *auth)
{
    if (!auth)
        return;
    program_cancel(auth->helper);
    loop_cancel(auth->loop, &auth->done);
    buf_free(&auth->login);
    free(auth->registry);
    free(auth->program);
    free(auth);
}
