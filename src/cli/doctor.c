#include "cli/doctor/doctor.h"
#include "base/log.h"
#include "cli/cli.h"

#include <inttypes.h>
#include <sys/resource.h>

enum {
    OPTION_JSON = 256,
    SPARE_DESCRIPTORS = 64, /* for brokers, the store and the log */
};

/* A container takes one for its channel, and one while it starts. A worker raises its soft limit itself. */
static void check_descriptors(struct doctor *doctor)
{
    const struct config *config = doctor->config;
    int64_t needed = SPARE_DESCRIPTORS + 2 * config->max_containers +
                     (config->http ? config->concurrency + config->http->max_waiting : 0);
    struct rlimit limit = {0};

    getrlimit(RLIMIT_NOFILE, &limit);
    if (limit.rlim_max >= (rlim_t)needed)
        report_ok(doctor, "descriptors", "the %" PRId64 " that a full worker needs are allowed", needed);
    else
        report_failure(doctor, "descriptors",
                       "raise it with `ulimit -Hn` or systemd's LimitNOFILE, or lower `max_containers` and "
                       "`http.max_waiting`",
                       "a full worker needs %" PRId64 ", and the hard limit is %ju", needed,
                       (uintmax_t)limit.rlim_max);
}

static void examine(struct doctor *doctor)
{
    const struct config *config = doctor->config;

    report_ok(doctor, "config", "it is valid");
    check_descriptors(doctor);

    /* A listener with no token can only be on loopback. */
    if (config->http && !config->http->server.token)
        doors_add(doctor, (struct door){.name = "the worker's HTTP listener",
                                        .has_port = true,
                                        .is_loopback_only = true,
                                        .lock = "set `http.token`"});
    for (size_t i = 0; i < config->queue_count; i++) {
        const struct queue_config *queue = &config->queues[i];

        report_subject(doctor, "queue %s on %s", queue->requests, queue->name);
        (queue->broker == BROKER_KAFKA ? check_kafka_queue : check_redis_queue)(doctor, queue);
    }
    check_store(doctor);
    check_rules(doctor);
    if (doctor->is_interrupted)
        report_failure(doctor, "doctor", "run it again", "it was interrupted");
    doors_free(doctor);
}

static int run(int argc, char **argv)
{
    static const struct option options[] = {{"json", no_argument, NULL, OPTION_JSON}, CLI_COMMON_OPTIONS};
    const char *config_path = NULL;
    struct doctor doctor = {0};
    struct error err;

    while (cli_next_option(&doctor_command, argc, argv, options, &config_path) == OPTION_JSON)
        doctor.json = true;
    if (optind < argc)
        return cli_misuse(&doctor_command, "takes no arguments; name the file with -c");

    AUTO_CONFIG struct config *config = config_load(config_path, &err);

    log_set_level(LOG_LEVEL_NONE);
    doctor.config = config;
    report_subject(&doctor, "worker");
    if (config)
        examine(&doctor);
    else
        report_failure(&doctor, "config", "correct that, by docs/configuration.md", "%s", err.message);
    return report_end(&doctor);
}

const struct command doctor_command = {
    .name = "doctor",
    .summary = "test the brokers, engines, images and limits",
    .usage = "Usage: toolq doctor [OPTION]...\n"
             "Tests what a worker with this configuration would depend on, with real calls in each kind of\n"
             "sandbox, and names the fix for each problem. Exits with 1 if a check fails.\n\n"
             "      --json            print the report as JSON\n" CLI_COMMON_USAGE,
    .run = run,
};
