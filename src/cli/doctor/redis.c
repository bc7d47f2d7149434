/* Checks of a Redis, as a queue and as the store. */
#include "cli/doctor/doctor.h"

#include "base/random.h"
#include "queues/redis/line.h"

#define FIX_PERMISSIONS "grant the user what docs/redis.md lists under Permissions, on the configured names"

/* These give a string to free(), which is empty if Redis does not tell. */
static char *info(struct redis_line *line, const char *name)
{
    struct error ignored;
    AUTO_FREE char *label = mem_format("\n%s:", name);
    const char *at = strstr(redis_text(redis_line_ask(line, REDIS_WORDS("INFO"), &ignored)).data, label);

    at = at ? at + strlen(label) : "";
    return mem_format("%.*s", (int)strcspn(at, "\r\n"), at);
}

static char *setting(struct redis_line *line, const char *name)
{
    struct error ignored;

    return mem_strdup(
        redis_text(redis_at(redis_line_ask(line, REDIS_WORDS("CONFIG", "GET", name), &ignored), 1)).data);
}

static bool is_denied(struct redis_line *line, const char *const *words, struct error *err)
{
    return !redis_line_ask(line, words, err) && (!redis_line_is_up(line) || strstr(err->message, "NOPERM") ||
                                                 strstr(err->message, "unknown command"));
}

/* Redis looks at permissions before it looks at arguments, so a command that does nothing, or is wrong, shows
 * whether it is allowed. */
static bool may_use_key(struct redis_line *line, const char *key, const char *scratch, struct error *err)
{
    const char *const *const commands[] = {
        REDIS_WORDS("XADD", key, "0-0", "a", "b"),
        REDIS_WORDS("XREAD", "STREAMS", key, "no-id"),
        REDIS_WORDS("XREADGROUP", "GROUP", scratch, scratch, "STREAMS", key, "no-id"),
        REDIS_WORDS("XGROUP", "CREATE", key, scratch, "no-id"),
        REDIS_WORDS("XACK", key, scratch, "0-0"),
        REDIS_WORDS("XCLAIM", key, scratch, scratch, "0", "0-0"),
        REDIS_WORDS("XPENDING", key, scratch),
        REDIS_WORDS("XRANGE", key, "no-id", "no-id"),
        REDIS_WORDS("XINFO", "GROUPS", key),
        REDIS_WORDS("XDEL", key, "0-0"),
        REDIS_WORDS("XTRIM", key, "MINID", "no-id"),
        REDIS_WORDS("TYPE", key),
        REDIS_WORDS("TIME"),
        REDIS_WORDS("SCRIPT", "LOAD", "("),
        REDIS_WORDS("EVALSHA", "0", "0"),
        REDIS_WORDS("SET", scratch, "", "XX"),
        REDIS_WORDS("GET", scratch),
        REDIS_WORDS("PEXPIRE", scratch, "0"),
        REDIS_WORDS("SISMEMBER", scratch, ""),
        REDIS_WORDS("DEL", scratch),
        REDIS_WORDS("SADD", scratch, ""), /* the one that makes something */
        REDIS_WORDS("DEL", scratch),
    };

    for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
        if (is_denied(line, commands[i], err))
            return error_wrap(err, "%s on `%s`", commands[i][0], key);
    return true;
}

static void check_keys(struct doctor *doctor, struct redis_line *line, const char *const *keys,
                       const char *scratch)
{
    struct error err;

    for (; *keys; keys++) {
        if (!may_use_key(line, *keys, scratch, &err)) {
            report_failure(doctor, "permissions", FIX_PERMISSIONS, "%s", err.message);
            return;
        }

        struct slice type = redis_text(redis_line_ask(line, REDIS_WORDS("TYPE", *keys), &err));

        if (!slice_equal(type, SLICE("stream")) && !slice_equal(type, SLICE("none")))
            report_failure(doctor, "streams", "delete the key, or configure another name",
                           "`%s` holds a %.*s", *keys, SLICE_BRIEF(type));
    }
    report_ok(doctor, "permissions", "the user may do what a worker does");
}

static void check_memory(struct doctor *doctor, struct redis_line *line)
{
    AUTO_FREE char *policy = info(line, "maxmemory_policy");
    AUTO_FREE char *limit = info(line, "maxmemory");
    AUTO_FREE char *role = info(line, "role");
    bool is_limited = strcmp(limit, "0") != 0;

    if (strcmp(role, "slave") == 0)
        report_failure(doctor, "role", "point the URL at the primary", "it is a replica");
    if (!*policy)
        report_warning(doctor, "eviction",
                       "grant the user `+info +config|get`, or see yourself to `maxmemory-policy noeviction` "
                       "and `appendonly yes`",
                       "Redis does not tell its settings");
    else if (strcmp(policy, "noeviction") == 0)
        report_ok(doctor, "eviction", "nothing is evicted");
    else
        report_problem(doctor, is_limited ? VERDICT_FAILED : VERDICT_WARNING, "eviction",
                       "set `maxmemory-policy noeviction`", "under `%s`, Redis deletes toolq's data %s",
                       policy, is_limited ? "when it is full" : "once it has a `maxmemory`");
}

static void check_persistence(struct doctor *doctor, struct redis_line *line)
{
    AUTO_FREE char *has_log = info(line, "aof_enabled");
    AUTO_FREE char *log_status = info(line, "aof_last_write_status");
    AUTO_FREE char *sync = setting(line, "appendfsync");

    if (strcmp(has_log, "0") == 0)
        report_warning(doctor, "persistence", "set `appendonly yes` and `appendfsync always`",
                       "a crash of Redis loses the jobs since its last snapshot, if it makes any");
    else if (strcmp(log_status, "err") == 0)
        report_failure(doctor, "persistence", "make room on its disk, and see its log",
                       "Redis cannot write its append-only file");
    else if (strcmp(sync, "always") == 0)
        report_ok(doctor, "persistence", "each write reaches the disk before it is confirmed");
    else if (*has_log)
        report_warning(doctor, "persistence", "set `appendfsync always`, if no job may be lost",
                       "`appendfsync` is %s, so a power cut can lose the latest jobs",
                       *sync ? sync : "unknown");
}

/* The URL does not show where else it listens, so unless Redis tells, that is everywhere. */
static bool listens_only_on_loopback(struct redis_line *line)
{
    AUTO_FREE char *protection = setting(line, "protected-mode");
    AUTO_FREE char *addresses = setting(line, "bind");
    AUTO_FREE char *version = info(line, "redis_version");
    char *rest = addresses;

    /* Redis 6 turns protection off if it has any `bind`. */
    if (strcmp(protection, "yes") == 0 && (!*addresses || strverscmp(version, "7") >= 0))
        return true;
    for (const char *address; (address = strsep(&rest, " "));)
        if (!host_is_loopback(address + (*address == '-')))
            return false;
    return true;
}

static bool is_port_off(struct redis_line *line, const char *name)
{
    AUTO_FREE char *port = setting(line, name);

    return strcmp(port, "0") == 0;
}

/* A password in the URL proves nothing: the user `default` may still be open. */
static void check_login(struct doctor *doctor, struct redis_line *line, const struct redis_address *address,
                        const char *key)
{
    struct redis_address nobody = *address;
    struct error err;

    nobody.username = nobody.password = NULL;
    nobody.endpoint.cert_file = nobody.endpoint.key_file = NULL;

    AUTO_REDIS_LINE struct redis_line *stranger = redis_line_open(&nobody, &err);

    if (!stranger && err.kind == ERROR_UNAVAILABLE && !address->endpoint.cert_file) {
        report_failure(doctor, "login", "see that Redis takes more connections, and run this again",
                       "cannot tell whether it needs a password: %s", err.message);
        return;
    }
    if (!stranger || (is_denied(stranger, REDIS_WORDS("XADD", key, "0-0", "a", "b"), &err) &&
                      is_denied(stranger, REDIS_WORDS("XRANGE", key, "no-id", "no-id"), &err))) {
        report_ok(doctor, "login", "it lets in nobody without a login");
        return;
    }
    report_ok(doctor, "login",
              "it needs no password, which is safe only where no sandbox or stranger can reach it");
    doors_add(doctor, (struct door){
                          .name = doctor->subject,
                          .unix_path = (char *)address->endpoint.unix_path,
                          .has_port = !address->endpoint.unix_path || !is_port_off(line, "port"),
                          .is_loopback_only = listens_only_on_loopback(line),
                          .lock = "give Redis a `requirepass`, or ACL users with `default` off",
                      });
}

/* Returns NULL, having said why, if there is no getting in. */
static struct redis_line *check_server(struct doctor *doctor, const struct redis_address *address,
                                       const char *const *keys, const char *scratch)
{
    struct error err;
    struct redis_line *line = redis_line_open(address, &err);

    if (!line) {
        report_failure(doctor, "connection",
                       err.kind == ERROR_UNAVAILABLE
                           ? "start Redis, or correct the URL's host, port and TLS settings"
                           : "give the URL of a standalone Redis, 6.2 or later, with a login that it accepts",
                       "%s", err.message);
        return NULL;
    }

    const redisReply *hello = redis_line_ask(line, REDIS_WORDS("HELLO", "2"), &err);

    report_ok(doctor, "connection", "%.*s %.*s", SLICE_BRIEF(redis_field(hello, SLICE("server"))),
              SLICE_BRIEF(redis_field(hello, SLICE("version"))));
    check_keys(doctor, line, keys, scratch);
    check_login(doctor, line, address, keys[0]);
    check_memory(doctor, line);
    return line;
}

void check_redis_queue(struct doctor *doctor, const struct queue_config *queue)
{
    AUTO_FREE char *scratch = random_name(queue->requests, ':');
    AUTO_REDIS_LINE struct redis_line *line = check_server(
        doctor, &queue->redis, REDIS_WORDS(queue->requests, queue->replies, queue->dead), scratch);

    if (line)
        check_persistence(doctor, line);
}

void check_store(struct doctor *doctor)
{
    const struct config *config = doctor->config;
    const struct store_config *store = &config->store;

    if (!store->redis && config->queue_count > 0) {
        report_subject(doctor, "store");
        report_warning(doctor, "store", "set `store_url` to a Redis, if you want them",
                       "there is none, so sessions, cancels and idempotency keys are refused");
    }
    if (!store->redis)
        return;

    AUTO_FREE char *key = mem_format("%sbroadcasts", store->prefix);
    AUTO_FREE char *scratch = random_name(key, ':');
    struct error err;

    report_subject(doctor, "store %s", store->name);
    if (store_config_is_own(store)) {
        redis_line_close(check_server(doctor, store->redis, REDIS_WORDS(key), scratch));
        return;
    }

    AUTO_REDIS_LINE struct redis_line *line = redis_line_open(store->redis, &err);

    if (line)
        check_keys(doctor, line, REDIS_WORDS(key), scratch);
    else
        report_failure(doctor, "connection", "mend the queue on this Redis, or set `store_url`", "%s",
                       err.message);
}
