#include "runtime/k8s/login.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"

enum {
    UPKEEP_MS = 30000,
    MARGIN_US = 90 * US_PER_SECOND,
};

static bool set_token(struct login *login, const char *token, struct error *err)
{
    if (token && strpbrk(token, "\r\n"))
        return error_set(err, ERROR_INVALID, "the token holds a line break");
    free(login->header);
    login->header = token ? mem_format("Authorization: Bearer %s", token) : NULL;
    return true;
}

static void finish(struct login *login)
{
    if (login->is_awaited)
        loop_defer(login->loop, &login->done);
    else if (login->failure.kind != ERROR_NONE)
        log_warning("cannot renew the login for %s: %s", login->config->server, login->failure.message);
    login->is_awaited = false;
}

static void set_certificate(struct login *login, struct slice status)
{
    free(login->cert_pem);
    free(login->key_pem);
    login->cert_pem = json_to_text(json_get(status, "clientCertificateData"));
    login->key_pem = json_to_text(json_get(status, "clientKeyData"));
    login->endpoint = login->config->endpoint;
    if (login->cert_pem) {
        login->endpoint.cert_pem = slice_of(login->cert_pem);
        login->endpoint.key_pem = slice_of(login->key_pem);
    }
}

static bool read_answer(struct login *login, struct slice output, struct error *err)
{
    struct slice answer;

    if (!json_parse(output, &answer, err))
        return error_wrap(err, "its answer is not JSON");

    struct slice status = json_get(answer, "status");
    AUTO_FREE char *token = json_to_text(json_get(status, "token"));
    AUTO_FREE char *expiry = json_to_text(json_get(status, "expirationTimestamp"));

    set_certificate(login, status);
    if (!token && !login->cert_pem)
        return error_set(err, ERROR_INVALID, "its answer has neither a token nor a certificate");
    if (!set_token(login, token, err))
        return false;
    if (!expiry || !clock_parse(expiry, &login->expires_at_us))
        login->expires_at_us = INT64_MAX;
    return true;
}

static void on_answer(void *context, struct slice output, const struct error *err)
{
    struct login *login = context;

    login->plugin = NULL;
    if (err && err != &login->failure)
        login->failure = *err;
    if (err || !read_answer(login, output, &login->failure))
        error_wrap(&login->failure, "the credential plugin `%s` failed", login->config->plugin.items[0]);
    finish(login);
}

static void renew(void *context)
{
    struct login *login = context;
    const struct kubeconfig *config = login->config;
    struct error *err = &login->failure;

    if (login->plugin)
        return;
    err->kind = ERROR_NONE;
    if (config->token_file) {
        AUTO_FREE char *token = kubeconfig_read_word(config->token_file, err);

        if (token)
            set_token(login, token, err);
    } else if (config->token) {
        set_token(login, config->token, err);
    } else if (config->plugin.count > 0 && login->expires_at_us - MARGIN_US < clock_wall_us()) {
        const struct program_request request = {config->plugin.items, config->plugin_env.items, ""};

        login->plugin = program_start(login->loop, &request, on_answer, login, err);
        if (!login->plugin)
            on_answer(login, SLICE(""), err);
        return;
    }
    finish(login);
}

void login_renew(struct login *login)
{
    login->is_awaited = true;
    renew(login);
}

void login_note_refusal(struct login *login)
{
    login->expires_at_us = 0;
}

void login_open(struct login *login, struct loop *loop, const struct kubeconfig *config, loop_callback *done,
                void *context)
{
    *login = (struct login){
        .loop = loop,
        .config = config,
        .endpoint = config->endpoint,
        .upkeep = timer_new(loop, renew, login),
        .done = {.run = done, .context = context},
    };
    timer_repeat(login->upkeep, UPKEEP_MS);
}

void login_close(struct login *login)
{
    program_cancel(login->plugin);
    timer_free(login->upkeep);
    loop_cancel(login->loop, &login->done);
    free(login->header);
    free(login->cert_pem);
    free(login->key_pem);
}
