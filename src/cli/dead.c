#include "queues/dead.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "base/utf8.h"
#include "cli/cli.h"
#include "worker/notice.h"

#include <inttypes.h>
#include <stdio.h>

#define ROW "%-24s  %-24s  %-16s  %-8s  %s\n"

enum {
    OPTION_JSON = 256,
    OPTION_ALL,
    OPTION_PAYLOADS,
};

static const struct {
    const char *name, *done;
} actions[] = {
    [DEAD_LIST] = {"list", ""}, [DEAD_RETRY] = {"retry", "retried"}, [DEAD_DROP] = {"drop", "dropped"}};

struct request {
    struct dead_walk walk;
    bool json, all, payloads;
    char **job_ids; /* sorted; none means every letter */
    bool *is_found;
    size_t id_count;

    const struct queue_config *queue; /* the one being read */
    int64_t listed_here;
    int64_t listed;
    int status;
};

/* What can be said of a letter without giving away a payload. The strings may be NULL. */
struct summary {
    bool is_webhook;
    char *tool, *kind, *reason;
    int64_t attempts;
    struct buf time;
};

static int compare_ids(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static bool is_wanted(struct request *request, struct slice job_id)
{
    if (request->id_count == 0)
        return true;

    AUTO_FREE char *text = mem_format("%.*s", SLICE_ARG(job_id));
    char **match = bsearch(&text, request->job_ids, request->id_count, sizeof(text), compare_ids);

    if (!match || slice_has(job_id, '\0'))
        return false;
    request->is_found[match - request->job_ids] = true;
    return true;
}

/* A webhook's URL may hold a token. Takes over `text`, and returns a string to free(). */
static char *without_urls(char *text)
{
    struct buf out = {0};
    char *rest = text;

    for (const char *word; (word = strsep(&rest, " "));)
        buf_printf(&out, "%s%s", strstr(word, "://") ? "(URL)" : word, rest ? " " : "");
    free(text);
    return buf_release(&out);
}

static struct summary summarise(const struct dead_letter *letter, bool payloads)
{
    struct summary summary = {.is_webhook = notice_is(letter->envelope)};
    struct slice result;
    struct error ignored;

    if (letter->wall_us > 0)
        clock_format(&summary.time, letter->wall_us);
    if (!json_parse(letter->result, &result, &ignored))
        return summary;

    struct slice metadata = json_get(result, "metadata");

    summary.tool = json_to_text(json_get(metadata, "tool"));
    summary.kind = json_to_text(json_get(metadata, "error_kind"));
    summary.attempts = json_count(json_get(metadata, "attempt"));
    summary.reason = json_to_text(json_get(result, "error"));
    if (summary.reason && !payloads)
        summary.reason = without_urls(summary.reason);
    return summary;
}

static void summary_free(struct summary *summary)
{
    free(summary->tool);
    free(summary->kind);
    free(summary->reason);
    buf_free(&summary->time);
}

static void put_bytes(struct buf *out, const char *name, struct slice bytes)
{
    json_key(out, name);
    json_quote(out, bytes);
}

static void print_json(const struct request *request, const struct dead_letter *letter,
                       struct summary *summary)
{
    AUTO_BUF struct buf out = {0};

    buf_append_byte(&out, '{');
    put_bytes(&out, "job_id", letter->job_id);
    json_put_text(&out, "queue", request->queue->name);
    json_put_text(&out, "dead", request->queue->dead);
    put_bytes(&out, "position", letter->position);
    json_put_text(&out, "time", summary->time.size > 0 ? buf_text(&summary->time) : NULL);
    json_put_raw(&out, "webhook", summary->is_webhook ? SLICE("true") : SLICE("false"));
    json_put_text(&out, "tool", summary->tool);
    json_put_number(&out, "attempts", summary->attempts);
    json_put_text(&out, "error_kind", summary->kind);
    json_put_text(&out, "reason", summary->reason);
    put_bytes(&out, "reply_to", letter->reply_to);
    if (request->payloads) {
        put_bytes(&out, "envelope", letter->envelope);
        put_bytes(&out, "result", letter->result);
    }
    printf("%s}\n", buf_text(&out));
}

static char *printable(struct slice text)
{
    struct buf out = {0};

    utf8_append_printable(&out, text.size > 0 ? text : SLICE("-"));
    return buf_release(&out);
}

static void print_row(const struct request *request, const struct dead_letter *letter,
                      struct summary *summary)
{
    AUTO_FREE char *job_id = printable(letter->job_id);
    AUTO_FREE char *time = printable(buf_slice(&summary->time));
    AUTO_FREE char *tool = printable(slice_of(summary->is_webhook ? "(webhook)" : summary->tool));
    AUTO_FREE char *attempts = mem_format("%" PRId64, summary->attempts);
    AUTO_FREE char *reason = printable(slice_of(summary->reason));

    if (request->listed_here == 0) {
        AUTO_FREE char *queue = printable(slice_of(request->queue->name));

        printf("%s%s on %s\n" ROW, request->listed > 0 ? "\n" : "", request->queue->dead, queue, "JOB ID",
               "TIME", "TOOL", "ATTEMPTS", "REASON");
    }
    printf(ROW, job_id, time, tool, summary->attempts > 0 ? attempts : "-", reason);
    if (request->payloads) {
        AUTO_FREE char *envelope = printable(letter->envelope);
        AUTO_FREE char *result = printable(letter->result);

        printf("  envelope  %s\n  result    %s\n", envelope, result);
    }
}

static void show(struct request *request, const struct dead_letter *letter)
{
    CLEANUP(summary_free) struct summary summary = summarise(letter, request->payloads);

    (request->json ? print_json : print_row)(request, letter, &summary);
    request->listed++;
    request->listed_here++;
    request->walk.is_stopped = ferror(stdout);
}

static bool choose(struct dead_walk *walk, const struct dead_letter *letter)
{
    struct request *request = CONTAINER_OF(walk, struct request, walk);

    if (!is_wanted(request, letter->job_id))
        return false;
    if (walk->action == DEAD_LIST)
        show(request, letter);
    if (walk->action != DEAD_RETRY || letter->envelope.size > 0)
        return true;
    cli_say("the letter of `%.*s` has no envelope: send the call again yourself, and drop the letter",
            SLICE_BRIEF(letter->job_id));
    request->status = CLI_FAILED;
    return false;
}

/* The first other queue that has the same `dead`, or NULL. */
static const struct queue_config *find_sharer(const struct config *config, const struct queue_config *queue)
{
    for (const struct queue_config *other = config->queues; other < config->queues + config->queue_count;
         other++)
        if (other != queue && strcmp(other->name, queue->name) == 0 && strcmp(other->dead, queue->dead) == 0)
            return other;
    return NULL;
}

static bool walk_queue(struct request *request, const struct config *config, struct error *err)
{
    const struct queue_config *sharer = find_sharer(config, request->queue);

    if (sharer && sharer < request->queue)
        return true;
    if (sharer && request->walk.action == DEAD_RETRY)
        return error_set(err, ERROR_INVALID,
                         "`%s` and `%s` share `%s`, so it is unclear where a retry belongs: use a "
                         "configuration that has only one of them",
                         request->queue->requests, sharer->requests, sharer->dead);
    return dead_walk(request->queue, &request->walk, err);
}

/* Returns whether every queue could be read. */
static bool walk_queues(struct request *request, const struct config *config)
{
    bool ok = true;
    struct error err;

    for (size_t i = 0; i < config->queue_count && !request->walk.is_stopped; i++) {
        request->queue = &config->queues[i];
        request->listed_here = 0;
        if (walk_queue(request, config, &err))
            continue;
        cli_say("%s: %s", request->queue->name, err.message);
        ok = false;
    }
    return ok;
}

static int perform(struct request *request, const struct config *config)
{
    enum dead_action action = request->walk.action;
    AUTO_FREE bool *is_found = mem_alloc(request->id_count + 1);
    size_t unique = 0;

    qsort(request->job_ids, request->id_count, sizeof(char *), compare_ids);
    for (size_t i = 0; i < request->id_count; i++)
        if (unique == 0 || strcmp(request->job_ids[unique - 1], request->job_ids[i]) != 0)
            request->job_ids[unique++] = request->job_ids[i];
    request->id_count = unique;
    request->is_found = is_found;

    bool saw_all = walk_queues(request, config);
    int64_t done = request->walk.done;

    for (size_t i = 0; saw_all && i < request->id_count; i++) {
        if (!is_found[i]) {
            cli_say("no dead letter has the job id `%s`", request->job_ids[i]);
            request->status = CLI_FAILED;
        }
    }
    if (action != DEAD_LIST && request->json)
        printf("{\"%s\":%" PRId64 "}\n", actions[action].done, done);
    else if (action != DEAD_LIST)
        printf("%" PRId64 " dead letter%s %s.\n", done, done == 1 ? "" : "s", actions[action].done);
    else if (saw_all && request->listed == 0 && request->id_count == 0 && !request->json)
        puts("No dead letters.");
    return saw_all && fflush(stdout) == 0 && !ferror(stdout) ? request->status : CLI_FAILED;
}

static bool find_action(const char *name, enum dead_action *action)
{
    for (*action = 0; name && *action < ARRAY_SIZE(actions); ++*action)
        if (strcmp(name, actions[*action].name) == 0)
            return true;
    return false;
}

static int run(int argc, char **argv)
{
    static const struct option options[] = {
        {"json", no_argument, NULL, OPTION_JSON},
        {"all", no_argument, NULL, OPTION_ALL},
        {"payloads", no_argument, NULL, OPTION_PAYLOADS},
        CLI_COMMON_OPTIONS,
    };
    const char *config_path = NULL;
    struct request request = {.walk.choose = choose};
    struct error err;

    for (int option; (option = cli_next_option(&dead_command, argc, argv, options, &config_path)) != -1;) {
        request.json |= option == OPTION_JSON;
        request.all |= option == OPTION_ALL;
        request.payloads |= option == OPTION_PAYLOADS;
    }
    if (!find_action(argv[optind], &request.walk.action))
        return cli_misuse(&dead_command, "needs `list`, `retry` or `drop`");
    request.job_ids = argv + optind + 1;
    request.id_count = (size_t)(argc - optind - 1);
    if (request.walk.action != DEAD_LIST && request.all == (request.id_count > 0))
        return cli_misuse(&dead_command, "`%s` needs either job ids or --all", argv[optind]);

    AUTO_CONFIG struct config *config = config_load(config_path, &err);

    if (!config)
        return cli_fail(&err);
    if (config->queue_count == 0)
        return cli_misuse(&dead_command,
                          "only brokers keep dead letters, and the configuration has no `queues`");
    log_set_level(LOG_LEVEL_ERROR);
    return perform(&request, config);
}

const struct command dead_command = {
    .name = "dead",
    .summary = "list, retry or drop dead letters",
    .usage = "Usage: toolq dead list [OPTION]... [JOB_ID]...\n"
             "       toolq dead retry|drop [OPTION]... JOB_ID...|--all\n"
             "Works on the jobs that ran out of attempts and the webhooks that were given up, in every\n"
             "queue. A retry keeps its job id and `reply_to`; a webhook's repeats only the POST.\n\n"
             "      --all             retry or drop every letter\n"
             "      --payloads        list envelopes, results and webhook URLs too\n"
             "      --json            print JSON; for `list`, one line for each letter\n" CLI_COMMON_USAGE,
    .run = run,
};
