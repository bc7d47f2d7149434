/* What the parts of `toolq doctor` share. Each check blocks, and for a bounded time. */
#pragma once

#include "base/buf.h"
#include "config/config.h"
#include "runtime/docker/admin.h"

enum verdict {
    VERDICT_OK,
    VERDICT_WARNING,
    VERDICT_FAILED,
    VERDICT_COUNT
};

/* A way into the pool that needs no password. */
struct door {
    char *name;
    char *unix_path;       /* may be NULL */
    bool is_loopback_only; /* or has no port at all */
    bool has_port;
    const char *lock; /* how to make it ask for one */
    struct door *next;
};

struct doctor {
    const struct config *config;
    struct door *doors;
    bool is_interrupted;

    /* report.c's */
    bool json;
    char *subject;
    struct buf findings; /* JSON objects, with commas between */
    size_t counts[VERDICT_COUNT];
};

/* report.c. Each finding is about the last subject, under the name of its `check`. */
void report_subject(struct doctor *doctor, const char *format, ...) PRINTF_LIKE(2);
void report_ok(struct doctor *doctor, const char *check, const char *format, ...) PRINTF_LIKE(3);
void report_problem(struct doctor *doctor, enum verdict verdict, const char *check, const char *fix,
                    const char *format, ...) PRINTF_LIKE(5);

/* Returns the exit status. */
int report_end(struct doctor *doctor);

#define report_warning(doctor, ...) report_problem(doctor, VERDICT_WARNING, __VA_ARGS__)
#define report_failure(doctor, ...) report_problem(doctor, VERDICT_FAILED, __VA_ARGS__)

/* redis.c and kafka.c */
void check_redis_queue(struct doctor *doctor, const struct queue_config *queue);
void check_kafka_queue(struct doctor *doctor, const struct queue_config *queue);
void check_store(struct doctor *doctor);

/* exposure.c. `host` may have a port. The door's strings are copied. */
bool host_is_loopback(const char *host);
void doors_add(struct doctor *doctor, struct door door);
void doors_free(struct doctor *doctor);
void check_exposure(struct doctor *doctor, const struct spec *spec, const char *network_mode);

/* engines.c: each engine, and the rules that use it. */
void check_rules(struct doctor *doctor);

/* trial.c */
void check_calls(struct doctor *doctor, const struct spec *spec);
