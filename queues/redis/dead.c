/* Dead letters on Redis: dead.lua reads a page of them, and then deals with those that were chosen. */
#include "queues/dead.h"
#include "queues/redis/line.h"
#include "queues/redis/names.h"
#include "queues/redis/scripts.h"

struct reader {
    const struct queue_config *queue;
    struct dead_walk *walk;
    struct redis_line *line;
    const char *script; /* its hash */
    const char *last;   /* a letter that is retried and dies again comes after this one */
    struct buf from;    /* empty once all is read */
};

static struct strlist start_script(const struct reader *reader, const char *verb)
{
    const char *words[] = {"EVALSHA",           reader->script,          "2",
                           reader->queue->dead, reader->queue->requests, verb};
    struct strlist command = {0};

    for (size_t i = 0; i < ARRAY_SIZE(words); i++)
        strlist_add(&command, words[i]);
    return command;
}

static const redisReply *run_script(struct reader *reader, const struct strlist *command, struct error *err)
{
    return redis_line_ask(reader->line, (const char *const *)command->items, err);
}

static struct dead_letter letter_of(const redisReply *entry)
{
    const redisReply *fields = redis_at(entry, 1);
    struct slice id = redis_text(redis_at(entry, 0));

    return (struct dead_letter){
        .position = id,
        .job_id = redis_field(fields, SLICE("job_id")),
        .envelope = redis_field(fields, SLICE("envelope")),
        .reply_to = redis_field(fields, SLICE("reply_to")),
        .result = redis_field(fields, SLICE("result")),
        .wall_us = entry_id_wall_us(entry_id_parse(id)),
    };
}

static bool walk_page(struct reader *reader, struct error *err)
{
    struct dead_walk *walk = reader->walk;
    AUTO_STRLIST struct strlist read = start_script(reader, "page");
    AUTO_STRLIST struct strlist act = start_script(reader, walk->action == DEAD_RETRY ? "retry" : "drop");
    size_t preamble = act.count;

    strlist_add(&read, buf_text(&reader->from));
    strlist_add(&read, reader->last);

    const redisReply *page = run_script(reader, &read, err);

    if (!page)
        return false;
    buf_clear(&reader->from);
    for (size_t i = 0; i < redis_count(page) && !walk->is_stopped; i++) {
        struct dead_letter letter = letter_of(redis_at(page, i));

        if (walk->choose(walk, &letter) && walk->action != DEAD_LIST)
            strlist_add(&act, letter.position.data);
        if (i + 1 == redis_count(page))
            buf_printf(&reader->from, "(%s", letter.position.data);
    }
    if (act.count == preamble)
        return true;

    const redisReply *count = run_script(reader, &act, err);

    walk->done += redis_number(count);
    return count;
}

bool redis_dead_walk(const struct queue_config *queue, struct dead_walk *walk, struct error *err)
{
    AUTO_REDIS_LINE struct redis_line *line = redis_line_open(&queue->redis, err);
    const redisReply *reply =
        line ? redis_line_ask(line, REDIS_WORDS("SCRIPT", "LOAD", redis_dead_script), err) : NULL;

    if (!reply)
        return false;

    AUTO_FREE char *script = mem_strdup(redis_text(reply).data);

    reply = redis_line_ask(line, REDIS_WORDS("XREVRANGE", queue->dead, "+", "-", "COUNT", "1"), err);
    if (redis_count(reply) == 0)
        return reply;

    AUTO_FREE char *last = mem_strdup(letter_of(redis_at(reply, 0)).position.data);
    struct reader reader = {.queue = queue, .walk = walk, .line = line, .script = script, .last = last};
    bool ok = true;

    buf_append_text(&reader.from, "-");
    while (ok && reader.from.size > 0 && !walk->is_stopped)
        ok = walk_page(&reader, err);
    buf_free(&reader.from);
    return ok;
}
