#include "base/json.h"
#include "base/log.h"
#include "base/utf8.h"
#include "cli/app.h"
#include "cli/cli.h"
#include "cli/status_text.h"
#include "queues/store.h"
#include "worker/status_report.h"

#include <locale.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum {
    HTTP_PATIENCE_MS = 15000
};

struct viewer {
    struct app app;
    const struct config *config;
    bool json;
    bool watches;

    struct store *store; /* NULL if a worker is asked instead */
    struct store_wait wait;
    struct http_exchange *exchange;
    struct timer *pause;
    struct error failure;
    bool has_shown;
    bool is_stopping;
};

static void stop(struct viewer *viewer)
{
    if (viewer->is_stopping)
        return;
    viewer->is_stopping = true;
    timer_stop(viewer->pause);
    store_forget(&viewer->wait);
    http_cancel(viewer->exchange);
    if (viewer->store)
        viewer->store->ops->close(viewer->store);
    else
        loop_stop(viewer->app.loop);
}

/* Draws over the last, which does not flicker. What would scroll the screen is left out. */
static void redraw(const char *text, const struct winsize *screen)
{
    const char *end;

    fputs("\033[H\033[?7l", stdout);
    for (int row = 1; row != screen->ws_row && (end = strchr(text, '\n')); row++, text = end + 1)
        printf("\033[K%.*s\n", (int)(end - text), text);
    fputs("\033[J\033[?7h", stdout);
}

static void show(struct viewer *viewer, struct buf *text)
{
    bool is_live = viewer->watches && !viewer->json;
    struct winsize screen;

    if (is_live && ioctl(STDOUT_FILENO, TIOCGWINSZ, &screen) == 0)
        redraw(buf_text(text), &screen);
    else
        printf("%s%s", is_live && viewer->has_shown ? "\n" : "", buf_text(text));
    viewer->has_shown = true;
    if (fflush(stdout) != 0 || ferror(stdout))
        error_from_errno(&viewer->failure, "cannot write the output");
    if (viewer->watches && !viewer->failure.kind)
        timer_start(viewer->pause, STATUS_STEP_MS);
    else
        stop(viewer);
}

static void show_report(struct viewer *viewer, struct slice report)
{
    AUTO_BUF struct buf text = {0};

    (viewer->json ? status_write_json : status_write_text)(report, &text);
    show(viewer, &text);
}

/* A watch that has once worked outlasts an outage. */
static void show_failure(struct viewer *viewer, const struct error *err)
{
    AUTO_BUF struct buf text = {0};

    if (!viewer->has_shown) {
        viewer->failure = *err;
        stop(viewer);
        return;
    }
    if (viewer->json) {
        cli_say("%s", err->message);
    } else {
        utf8_append_printable(&text, slice_of(err->message));
        buf_append_text(&text, "\nTrying again.\n");
    }
    show(viewer, &text);
}

static void on_posts(struct store_wait *wait, struct slice posts, const struct error *err)
{
    struct viewer *viewer = CONTAINER_OF(wait, struct viewer, wait);
    AUTO_BUF struct buf report = {0};

    if (err) {
        show_failure(viewer, err);
        return;
    }
    status_write_report(posts, NULL, &report);
    show_report(viewer, buf_slice(&report));
}

static bool read_response(const struct http_response *response, struct slice *report, struct error *err)
{
    bool is_json = json_parse(buf_slice(&response->body), report, err);

    if (is_json && response->status == HTTP_OK && json_type(json_get(*report, "totals")) == JSON_OBJECT)
        return true;
    if (response->status == HTTP_UNAUTHORIZED)
        return error_set(err, ERROR_FORBIDDEN, "the token is missing or wrong: set TOOLQ_TOKEN");

    AUTO_FREE char *reason = is_json ? json_to_text(json_get(*report, "error")) : NULL;

    return error_set(err, ERROR_SYSTEM, "HTTP %d: %s", response->status,
                     reason ?: "this is not a worker's status; check --url");
}

static void on_response(void *context, const struct http_response *response, const struct error *failure)
{
    struct viewer *viewer = context;
    struct slice report;
    struct error err;

    viewer->exchange = NULL;
    if (failure)
        show_failure(viewer, failure);
    else if (read_response(response, &report, &err))
        show_report(viewer, report);
    else
        show_failure(viewer, &err);
}

static void ask_worker(struct viewer *viewer, const struct queue_config *worker)
{
    AUTO_FREE char *path = queue_config_path(worker, "/status");
    AUTO_FREE char *bearer = worker->token ? mem_format("Authorization: Bearer %s", worker->token) : NULL;
    const struct http_request request = {
        .endpoint = &worker->http,
        .method = "GET",
        .path = path,
        .headers = (const char *const[]){bearer, NULL},
        .timeout_ms = HTTP_PATIENCE_MS,
    };

    viewer->exchange =
        http_send(viewer->app.net, &request, (struct http_events){.done = on_response}, viewer);
}

static void ask(void *context)
{
    struct viewer *viewer = context;

    if (viewer->store)
        store_read_posts(viewer->store, &viewer->wait);
    else
        ask_worker(viewer, viewer->config->queues);
}

static void on_signal(void *context)
{
    struct viewer *viewer = context;

    if (!viewer->watches)
        error_set(&viewer->failure, ERROR_SYSTEM, "interrupted");
    stop(viewer);
}

static void on_closed(void *context)
{
    loop_stop(((struct viewer *)context)->app.loop);
}

static int view(struct viewer *viewer)
{
    static const struct store_events events = {.closed = on_closed};

    if (!app_open(&viewer->app, on_signal, viewer, &viewer->failure))
        return cli_fail(&viewer->failure);
    if (viewer->config->store.redis) {
        viewer->store = redis_store_open(viewer->app.net, &viewer->config->store, NULL);
        viewer->store->events = &events;
        viewer->store->context = viewer;
    }
    viewer->pause = timer_new(viewer->app.loop, ask, viewer);
    ask(viewer);
    loop_run(viewer->app.loop);
    timer_free(viewer->pause);
    app_close(&viewer->app);
    return viewer->failure.kind ? cli_fail(&viewer->failure) : CLI_OK;
}

static int run(int argc, char **argv)
{
    static const struct option options[] = {
        {"watch", no_argument, NULL, 'w'},
        {"json", no_argument, NULL, 'j'},
        {"url", required_argument, NULL, 'u'},
        CLI_COMMON_OPTIONS,
    };
    struct viewer viewer = {.wait.done = on_posts};
    const char *config_path = NULL;
    const char *url = NULL;
    struct error err;

    for (int option; (option = cli_next_option(&status_command, argc, argv, options, &config_path)) != -1;) {
        viewer.watches |= option == 'w';
        viewer.json |= option == 'j';
        if (option == 'u')
            url = optarg;
    }
    if (optind < argc)
        return cli_misuse(&status_command, "unexpected argument `%s`", argv[optind]);

    AUTO_CONFIG struct config *config = config_load(config_path, &err);

    if (!config || (url && !config_send_to(config, url, &err)))
        return cli_fail(&err);
    if (!url && !config->store.redis)
        return cli_misuse(&status_command, "the configuration has no Redis queue and no `store_url`: "
                                           "name a worker's listener with --url");
    setlocale(LC_CTYPE, "C.UTF-8"); /* for the widths of characters */
    log_set_level(LOG_LEVEL_ERROR);
    viewer.config = config;
    return view(&viewer);
}

const struct command status_command = {
    .name = "status",
    .summary = "show what the workers are doing",
    .usage = "Usage: toolq status [OPTION]...\n"
             "Shows the pool's workers, queues, rules, sessions, and running, recent and dead jobs.\n\n"
             "  -w, --watch           show it again every 2 s, until interrupted\n"
             "  -u, --url URL         ask a worker's listener instead of the store (token: $TOOLQ_TOKEN)\n"
             "  -j, --json            print the report as JSON, on one line\n" CLI_COMMON_USAGE,
    .run = run,
};
