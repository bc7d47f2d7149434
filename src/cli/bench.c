/* toolq bench: puts load on a queue, and reports the rate and latency of its workers. */

#include "base/clock.h"
#include "base/file.h"
#include "base/json.h"
#include "cli/cli.h"
#include "cli/load.h"

#include <errno.h>
#include <stdio.h>

enum {
    MAX_CALLS = 100 * 1000 * 1000,
    MAX_CALLERS = 100 * 1000,
    CALLERS_FOR_A_RATE = 10 * 1000,
    MAX_RATE = 1000 * 1000,
    MAX_WAIT_SECONDS = 24 * 60 * 60,
    MAX_ENVELOPE_BYTES = 512 << 20,
};

struct arguments {
    struct load_plan plan;
    const char *config_path;
    const char *url;
    const char *envelope;
    const char *envelope_path;
    bool json;
};

static const struct percentile {
    const char *name;
    size_t per_mille;
} percentiles[] = {{"min", 0}, {"p50", 500}, {"p90", 900}, {"p99", 990}, {"p99.9", 999}, {"max", 1000}};

static size_t count_option(const char *option, double lowest, double highest)
{
    return cli_count(&bench_command, option, optarg, lowest, highest);
}

static struct arguments read_arguments(int argc, char **argv)
{
    enum {
        WARMUP = 256,
        RATE,
        PAUSE,
        PATIENCE,
        ENVELOPE,
        ENVELOPE_FILE,
        EXPECT,
        URL,
        JSON,
    };
    static const struct option options[] = {
        {"calls", required_argument, NULL, 'n'},
        {"concurrency", required_argument, NULL, 'j'},
        {"warmup", required_argument, NULL, WARMUP},
        {"rate", required_argument, NULL, RATE},
        {"pause-ms", required_argument, NULL, PAUSE},
        {"patience-seconds", required_argument, NULL, PATIENCE},
        {"envelope", required_argument, NULL, ENVELOPE},
        {"envelope-file", required_argument, NULL, ENVELOPE_FILE},
        {"expect", required_argument, NULL, EXPECT},
        {"url", required_argument, NULL, URL},
        {"json", no_argument, NULL, JSON},
        CLI_COMMON_OPTIONS,
    };
    struct arguments given = {.plan = {.timed_calls = 1000, .warmup_calls = 100, .patience_ms = 60 * 1000}};

    for (;;) {
        switch (cli_next_option(&bench_command, argc, argv, options, &given.config_path)) {
        case 'n':
            given.plan.timed_calls = count_option("--calls", 1, MAX_CALLS);
            break;
        case 'j':
            given.plan.callers = count_option("--concurrency", 1, MAX_CALLERS);
            break;
        case WARMUP:
            given.plan.warmup_calls = count_option("--warmup", 0, MAX_CALLS);
            break;
        case RATE:
            given.plan.rate = count_option("--rate", 1, MAX_RATE);
            break;
        case PAUSE:
            given.plan.pause_ms = count_option("--pause-ms", 0, MAX_WAIT_SECONDS * 1000);
            break;
        case PATIENCE:
            given.plan.patience_ms = count_option("--patience-seconds", 1, MAX_WAIT_SECONDS) * 1000;
            break;
        case ENVELOPE:
            given.envelope = optarg;
            break;
        case ENVELOPE_FILE:
            given.envelope_path = optarg;
            break;
        case EXPECT:
            given.plan.expected_stdout = optarg;
            break;
        case URL:
            given.url = optarg;
            break;
        case JSON:
            given.json = true;
            break;
        default:
            if (given.plan.callers == 0)
                given.plan.callers = given.plan.rate ? CALLERS_FOR_A_RATE : 1;
            return given;
        }
    }
}

/* One word is a line for the shell, and several are an argv. */
static void write_shell_envelope(struct buf *out, char **words, int count)
{
    buf_append_text(out, "{\"tool\":\"shell\",\"arguments\":{\"command\":");
    if (count <= 1) {
        json_quote(out, slice_of(count ? words[0] : "echo hi"));
    } else {
        buf_append_byte(out, '[');
        for (int i = 0; i < count; i++) {
            json_comma(out);
            json_quote(out, slice_of(words[i]));
        }
        buf_append_byte(out, ']');
    }
    buf_append_text(out, "}}");
}

static int compare_latencies(const void *a, const void *b)
{
    int64_t left = *(const int64_t *)a, right = *(const int64_t *)b;

    return (left > right) - (left < right);
}

/* By nearest rank. */
static double percentile_ms(const int64_t *sorted_us, size_t count, const struct percentile *percentile)
{
    uint64_t rank = ((uint64_t)count * percentile->per_mille + 999) / 1000;

    return (double)sorted_us[MAX(rank, 1) - 1] / US_PER_MS;
}

static void print_report(const struct load_plan *plan, struct load_outcome *outcome, bool json)
{
    size_t calls = plan->timed_calls;
    double seconds = (double)MAX(outcome->elapsed_us, 1) / US_PER_SECOND;
    double rate = (double)calls / seconds;

    qsort(outcome->latencies_us, calls, sizeof *outcome->latencies_us, compare_latencies);
    if (json)
        printf("{\"calls\":%zu,\"concurrency\":%zu,\"failures\":%zu,\"seconds\":%.6f,"
               "\"calls_per_second\":%.3f,\"latency_ms\":{",
               calls, plan->callers, outcome->failures, seconds, rate);
    else
        printf("calls     %zu, up to %zu at once, in %.3f s\nfailures  %zu\nrate      %.1f calls/s\n", calls,
               plan->callers, seconds, outcome->failures, rate);

    for (size_t i = 0; i < ARRAY_SIZE(percentiles); i++) {
        double ms = percentile_ms(outcome->latencies_us, calls, &percentiles[i]);

        if (json)
            printf("%s\"%s\":%.3f", i ? "," : "", percentiles[i].name, ms);
        else
            printf("%-9s %.3f ms\n", percentiles[i].name, ms);
    }
    if (json)
        puts("}}");
}

static int measure(const struct queue_config *queue, const struct arguments *given)
{
    struct load_outcome outcome;
    struct error err;
    bool finished = load_run(queue, &given->plan, &outcome, &err);

    if (finished)
        print_report(&given->plan, &outcome, given->json);
    free(outcome.latencies_us);

    if (!finished)
        return cli_fail(&err);
    if (outcome.failures == 0)
        return CLI_OK;
    error_wrap(&outcome.first_failure, "%zu of %zu calls failed; the first", outcome.failures,
               given->plan.warmup_calls + given->plan.timed_calls);
    cli_fail(&outcome.first_failure);
    return CLI_FAILED;
}

static int run(int argc, char **argv)
{
    struct arguments given = read_arguments(argc, argv);
    AUTO_BUF struct buf envelope = {0};
    struct error err;

    if ((given.envelope != NULL) + (given.envelope_path != NULL) + (optind < argc) > 1)
        return cli_misuse(&bench_command, "give only one of a command, --envelope and --envelope-file");
    if (given.envelope) {
        buf_append_text(&envelope, given.envelope);
    } else if (!given.envelope_path) {
        write_shell_envelope(&envelope, argv + optind, argc - optind);
    } else if (!file_read(&envelope, given.envelope_path, MAX_ENVELOPE_BYTES)) {
        return cli_misuse(&bench_command, "cannot read %s: %s", given.envelope_path, strerror(errno));
    }
    if (!json_parse(buf_slice(&envelope), &given.plan.envelope, &err))
        return cli_misuse(&bench_command, "the envelope is not JSON: %s", err.message);

    if (given.plan.rate > 0 && given.plan.pause_ms > 0)
        return cli_misuse(&bench_command, "give --rate or --pause-ms, not both");

    AUTO_CONFIG struct config *config = config_load(given.config_path, &err);
    if (!config || (given.url && !config_send_to(config, given.url, &err)))
        return cli_fail(&err);
    if (config->queue_count == 0)
        return cli_misuse(&bench_command,
                          "there is no queue to send to; give -c a file that has `queues`, or --url");
    return measure(&config->queues[0], &given);
}

const struct command bench_command = {
    .name = "bench",
    .summary = "put load on a queue, and report rate and latency",
    .usage =
        "Usage: toolq bench [OPTION]... [-- COMMAND...]\n"
        "Sends calls to the first queue, for the workers that serve it, and times their results.\n"
        "COMMAND is one line for the shell (default: 'echo hi'), or several words to run as they are.\n\n"
        "  -n, --calls N         how many calls to time (default: 1000)\n"
        "  -j, --concurrency N   how many at once (default: 1; with --rate, up to 10000)\n"
        "      --rate N          send N calls a second, and time each from when it was due\n"
        "      --warmup N        calls to send first, and not time (default: 100)\n"
        "      --pause-ms N      wait this long between a result and the next call\n"
        "      --envelope JSON   send this, and not a shell call\n"
        "      --envelope-file FILE\n"
        "                        likewise, from a file\n"
        "      --expect TEXT     count a call as failed unless this is its stdout\n"
        "      --patience-seconds N\n"
        "                        give up after this long without a result (default: 60)\n"
        "      --url URL         send to a worker's HTTP listener, with the token in $TOOLQ_TOKEN\n"
        "      --json            report as JSON\n" CLI_COMMON_USAGE,
    .run = run,
};
