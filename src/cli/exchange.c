#include "cli/exchange.h"

#include "cli/app.h"
#include "cli/cli.h"
#include "worker/embedded.h"

struct exchange {
    struct app app;
    struct client *client; /* NULL once it is closing */
    struct slice envelope;
    struct buf *result;
    struct echo *echo;
};

static void hang_up(void *context)
{
    struct exchange *exchange = context;

    if (exchange->client)
        exchange->client->ops->close(exchange->client);
    exchange->client = NULL;
}

static void on_ready(void *context)
{
    struct exchange *exchange = context;

    exchange->client->ops->send(exchange->client, SLICE("run"), exchange->envelope);
}

static void on_reply(void *context, UNUSED struct slice job_id, struct slice result)
{
    struct exchange *exchange = context;

    buf_append(exchange->result, result);
    hang_up(exchange);
}

static void on_output(void *context, UNUSED struct slice job_id, struct slice event)
{
    struct exchange *exchange = context;

    echo_event(exchange->echo, event);
}

static void on_closed(void *context)
{
    loop_stop(((struct exchange *)context)->app.loop);
}

int exchange_once(const struct config *config, struct slice envelope, struct buf *result, struct echo *echo)
{
    static const struct client_events events = {
        .ready = on_ready, .reply = on_reply, .closed = on_closed, .output = on_output};
    struct exchange exchange = {.envelope = envelope, .result = result, .echo = echo};
    struct error err;

    if (!app_open(&exchange.app, hang_up, &exchange, &err))
        return cli_fail(&err);
    exchange.client = embedded_client_open(exchange.app.net, config);
    exchange.client->events = &events;
    exchange.client->context = &exchange;
    if (echo)
        echo_start(echo, exchange.app.loop, hang_up, &exchange);
    loop_run(exchange.app.loop);
    if (echo)
        echo_stop(echo);
    app_close(&exchange.app);
    if (echo && echo->failure.kind)
        return cli_fail(&echo->failure);
    return result->size > 0 ? CLI_OK : 128 + exchange.app.signal;
}
