#include "worker/cancel.h"
#include "base/json.h"
#include "base/log.h"
#include "cli/app.h"
#include "cli/cli.h"

#include <stdio.h>

struct canceller {
    struct app app;
    struct store *store;
    char **job_ids; /* those not yet stored, ending with NULL */
    struct store_wait wait;
    struct error failure;
    bool is_closing;
};

static void stop(struct canceller *canceller)
{
    store_forget(&canceller->wait);
    if (!canceller->is_closing)
        canceller->store->ops->close(canceller->store);
    canceller->is_closing = true;
}

static void send_next(struct canceller *canceller)
{
    struct store_message message = {.topic = SLICE(TOPIC_CANCEL_JOB), .body = slice_of(*canceller->job_ids)};

    if (*canceller->job_ids)
        store_broadcast(canceller->store, &message, &canceller->wait);
    else
        stop(canceller);
}

static void on_stored(struct store_wait *wait, UNUSED struct slice value, const struct error *err)
{
    struct canceller *canceller = CONTAINER_OF(wait, struct canceller, wait);

    if (err) {
        canceller->failure = *err;
        stop(canceller);
        return;
    }
    canceller->job_ids++;
    send_next(canceller);
}

static void on_signal(void *context)
{
    struct canceller *canceller = context;

    error_set(&canceller->failure, ERROR_SYSTEM, "interrupted");
    stop(canceller);
}

static void on_closed(void *context)
{
    loop_stop(((struct canceller *)context)->app.loop);
}

static void report(char **job_ids, size_t count, bool json)
{
    AUTO_BUF struct buf list = {0};

    buf_append_byte(&list, '[');
    for (size_t i = 0; i < count; i++) {
        json_comma(&list);
        json_quote(&list, slice_of(job_ids[i]));
    }
    if (json)
        printf("{\"cancelled\":%s]}\n", buf_text(&list));
    else if (count > 0)
        printf(
            "Told the workers to cancel %zu job%s. One that has not ended will get the result `cancelled`.\n",
            count, count == 1 ? "" : "s");
}

static int cancel(const struct config *config, char **job_ids, bool json)
{
    static const struct store_events events = {.closed = on_closed};
    struct canceller canceller = {.job_ids = job_ids, .wait.done = on_stored};

    if (!app_open(&canceller.app, on_signal, &canceller, &canceller.failure))
        return cli_fail(&canceller.failure);
    canceller.store = redis_store_open(canceller.app.net, &config->store, NULL);
    canceller.store->events = &events;
    canceller.store->context = &canceller;
    send_next(&canceller);
    loop_run(canceller.app.loop);
    app_close(&canceller.app);
    report(job_ids, (size_t)(canceller.job_ids - job_ids), json);
    return canceller.failure.kind ? cli_fail(&canceller.failure) : CLI_OK;
}

static int run(int argc, char **argv)
{
    static const struct option options[] = {{"json", no_argument, NULL, 'j'}, CLI_COMMON_OPTIONS};
    const char *config_path = NULL;
    bool json = false;
    struct error err;

    while (cli_next_option(&cancel_command, argc, argv, options, &config_path) != -1)
        json = true;
    if (optind == argc)
        return cli_misuse(&cancel_command, "needs a job id");
    for (int i = optind; i < argc; i++)
        if (!*argv[i] || strlen(argv[i]) > ENVELOPE_MAX_NAME_BYTES)
            return cli_misuse(&cancel_command, "a job id has 1 to %d bytes", ENVELOPE_MAX_NAME_BYTES);

    AUTO_CONFIG struct config *config = config_load(config_path, &err);

    if (!config)
        return cli_fail(&err);
    if (!config->store.redis)
        return cli_misuse(&cancel_command, "cancels reach the workers through a Redis that they share, and "
                                           "the configuration has no Redis queue and no `store_url`");
    log_set_level(LOG_LEVEL_ERROR);
    return cancel(config, argv + optind, json);
}

const struct command cancel_command = {
    .name = "cancel",
    .summary = "stop jobs, whether they are queued or running",
    .usage = "Usage: toolq cancel [OPTION]... JOB_ID...\n"
             "Cancels the jobs that were sent with these ids, on every queue and worker of the pool.\n"
             "A running call gets TERM, and KILL 2 s later. A queued one will not start.\n\n"
             "  -j, --json            print the report as JSON\n" CLI_COMMON_USAGE,
    .run = run,
};
