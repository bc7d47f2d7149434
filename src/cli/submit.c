/* toolq submit: runs a file of envelopes, and writes their results in the same order. */

#include "base/clock.h"
#include "base/log.h"
#include "cli/batch/batch.h"
#include "cli/batch/resume.h"
#include "cli/cli.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    DEFAULT_CALLS = 512, /* fills eight workers of the default `concurrency` */
    MAX_CALLS = 100 * 1000,
};

struct arguments {
    const char *config_path;
    const char *url;
    const char *input_path;  /* NULL for standard input */
    const char *output_path; /* NULL for standard output */
    size_t most_calls;       /* 0 for the default */
    bool resume;
    bool json;
};

static const char *path_of(const char *argument)
{
    return strcmp(argument, "-") == 0 ? NULL : argument;
}

static struct arguments read_arguments(int argc, char **argv)
{
    enum {
        RESUME = 256,
        URL,
        JSON
    };
    static const struct option options[] = {
        {"output", required_argument, NULL, 'o'}, {"concurrency", required_argument, NULL, 'j'},
        {"resume", no_argument, NULL, RESUME},    {"url", required_argument, NULL, URL},
        {"json", no_argument, NULL, JSON},        CLI_COMMON_OPTIONS,
    };
    struct arguments given = {0};

    for (int option;
         (option = cli_next_option(&submit_command, argc, argv, options, &given.config_path)) != -1;) {
        if (option == 'o')
            given.output_path = path_of(optarg);
        else if (option == 'j')
            given.most_calls = cli_count(&submit_command, "--concurrency", optarg, 1, MAX_CALLS);
        else if (option == URL)
            given.url = optarg;
        given.resume |= option == RESUME;
        given.json |= option == JSON;
    }
    if (optind != argc - 1)
        exit(cli_misuse(&submit_command, "give one file of envelopes, or - for standard input"));
    given.input_path = path_of(argv[optind]);
    return given;
}

static bool open_input(struct lines *input, const struct arguments *given, bool *is_file, struct error *err)
{
    struct stat status;

    input->name = given->input_path ? given->input_path : "standard input";
    input->fd = given->input_path ? open(given->input_path, O_RDONLY | O_CLOEXEC) : STDIN_FILENO;
    if (input->fd < 0 || fstat(input->fd, &status) < 0) {
        error_from_errno(err, "cannot open %s", input->name);
        err->kind = ERROR_INVALID;
        return false;
    }
    if (S_ISDIR(status.st_mode))
        return error_set(err, ERROR_INVALID, "%s is a directory: name a file of envelopes", input->name);
    *is_file = S_ISREG(status.st_mode);
    return *is_file || !given->resume ||
           error_set(err, ERROR_INVALID, "--resume reads the input twice: save %s to a file, and name that",
                     input->name);
}

static bool count_calls(struct lines *input, struct tally *tally, struct error *err)
{
    for (struct line line; lines_read(input, &line, err); tally->total++)
        if (line.number == 0)
            return true;
    return false;
}

/* Reads the input through once, if there is a use for that. */
static bool survey(const struct batch_plan *plan, bool resume, bool input_is_file, struct error *err)
{
    if (resume)
        return resume_prepare(plan->input, plan->output, plan->tally, err) && lines_rewind(plan->input, err);
    if (plan->show_progress && input_is_file)
        return count_calls(plan->input, plan->tally, err) && lines_rewind(plan->input, err);
    return true;
}

static void say_how_to_go_on(const struct batch_plan *plan, const struct batch_outcome *outcome,
                             bool input_is_file)
{
    if (outcome->unanswered > 0 && plan->config->queue_count > 0)
        cli_say("calls sent and not answered: %zu; workers may still run them, and a resumed batch sends "
                "them again",
                outcome->unanswered);
    if (!plan->output->resumable)
        cli_say("the batch is not finished; with -o FILE, --resume could have gone on from here");
    else if (!input_is_file)
        cli_say(
            "the batch is not finished; to go on, save the input to a file and submit that with --resume");
    else
        cli_say("the batch is not finished; to go on, run the same command with --resume");
}

static int run_and_report(const struct batch_plan *plan, const struct arguments *given, bool input_is_file)
{
    struct batch_outcome outcome;
    struct error err;
    bool ok = batch_run(plan, &outcome, &err);
    int status = plan->tally->failed > 0 ? CLI_FAILED : CLI_OK;

    if (!ok)
        status = cli_fail(&err);
    else if (!outcome.complete)
        status = 128 + outcome.signal;
    if (!ok && plan->tally->done == 0 && outcome.unanswered == 0)
        return status;
    if (!outcome.complete)
        say_how_to_go_on(plan, &outcome, input_is_file);
    tally_print(plan->tally, (double)outcome.elapsed_us / US_PER_SECOND, outcome.complete, given->json);
    return status;
}

static int submit(const struct arguments *given, const struct config *config, struct lines *input,
                  bool input_is_file)
{
    size_t default_calls = config->queue_count > 0 ? DEFAULT_CALLS : 2 * (size_t)config->concurrency;
    struct tally tally = {0};
    struct output output;
    struct error err;
    const struct batch_plan plan = {
        .config = config,
        .input = input,
        .output = &output,
        .tally = &tally,
        .most_calls = given->most_calls ? given->most_calls : default_calls,
        .show_progress = isatty(STDERR_FILENO) && !isatty(input->fd),
    };
    bool ok = output_open(&output, given->output_path, input->fd, given->resume, &err) &&
              survey(&plan, given->resume, input_is_file, &err);
    int status = ok ? run_and_report(&plan, given, input_is_file) : cli_fail(&err);

    if (!output_close(&output, &err) && (status == CLI_OK || !output.broken))
        return cli_fail(&err);
    return status;
}

static int run(int argc, char **argv)
{
    struct arguments given = read_arguments(argc, argv);
    struct error err;
    AUTO_CONFIG struct config *config = config_load(given.config_path, &err);

    if (!config || (given.url && !config_send_to(config, given.url, &err)))
        return cli_fail(&err);

    AUTO_LINES struct lines input = {.limit = (size_t)config->max_envelope_bytes};
    bool input_is_file = false;

    if (!open_input(&input, &given, &input_is_file, &err))
        return cli_fail(&err);

    /* The log would tear the progress bar, and what a worker has to say is in its results. */
    log_set_level(config->queue_count > 0 && !isatty(STDERR_FILENO) ? LOG_LEVEL_WARNING : LOG_LEVEL_NONE);
    return submit(&given, config, &input, input_is_file);
}

const struct command submit_command = {
    .name = "submit",
    .summary = "run a file of calls, and write their results in order",
    .usage = "Usage: toolq submit [OPTION]... FILE\n"
             "Runs the envelopes in FILE (- is standard input), one a line, through the first queue,\n"
             "or in this process if there is none. Writes one result a line, in the same order.\n\n"
             "  -o, --output FILE     write the results there, and not to standard output\n"
             "      --resume          go on from the results in that file: run what is missing or retryable\n"
             "  -j, --concurrency N   calls in flight (default: 512; with no queue, twice `concurrency`)\n"
             "      --url URL         send to a worker's HTTP listener, with the token in $TOOLQ_TOKEN\n"
             "      --json            write the summary, on standard error, as JSON\n" CLI_COMMON_USAGE,
    .run = run,
};
