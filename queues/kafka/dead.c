/* Dead letters on Kafka, which cannot delete one record. Letters that are dealt with get a *mark* instead: a
 * later record of the same partition, which so outlasts them. Each partition is read twice, for its marks and
 * then for its letters. A retry's requests and marks are written in one transaction. */
#include "queues/dead.h"

#include "base/clock.h"
#include "queues/kafka/line.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>

#define MARK_HEADER "dealt_with" /* FIRST-LAST: offsets */

enum {
    BATCH_LETTERS = 5000,
    BATCH_BYTES = 4 << 20,
    RECHECK_NS = 5000000,
};

struct span {
    int64_t first, last;
};

/* A request's key, `reply_to` and envelope follow this. */
struct sizes {
    size_t job_id, reply_to, envelope;
};

struct reader {
    const struct queue_config *queue;
    struct dead_walk *walk;
    rd_kafka_t *consumer;
    rd_kafka_t *producer; /* NULL for a list */
    rd_kafka_topic_t *topic;

    int partition;
    int64_t end;
    struct buf marked; /* spans; sorted for the second reading, which consumes them */

    /* Chosen, and not yet written */
    struct buf requests;
    struct buf marks;  /* spans */
    bool extends_mark; /* no letter has been kept since the last one chosen */
    int64_t count;
};

typedef bool record_visitor(struct reader *reader, const rd_kafka_message_t *record, struct error *err);

static struct span *spans_of(const struct buf *buf)
{
    return (struct span *)(void *)buf->data;
}

static void add_span(struct buf *buf, struct span span)
{
    buf_append(buf, (struct slice){(const char *)&span, sizeof(span)});
}

static int compare_spans(const void *a, const void *b)
{
    int64_t first_a = ((const struct span *)a)->first;
    int64_t first_b = ((const struct span *)b)->first;

    return (first_a > first_b) - (first_a < first_b);
}

static bool succeeded(rd_kafka_resp_err_t code, const char *verb, const char *topic, struct error *err)
{
    return !code || error_set(err, ERROR_SYSTEM, "cannot %s `%s`: %s", verb, topic, rd_kafka_err2str(code));
}

static bool transacted(rd_kafka_error_t *error, struct error *err)
{
    if (!error)
        return true;
    error_set(
        err, ERROR_SYSTEM,
        "a transaction failed: %s; see that no other `toolq dead` is running, that the brokers allow this "
        "user transactions, and that there are `transaction.state.log.replication.factor` of them",
        rd_kafka_error_string(error));
    rd_kafka_error_destroy(error);
    return false;
}

/* Records of a transaction that has not ended lie beyond it. */
static bool find_end(const struct reader *reader, int64_t *end, struct error *err)
{
    int64_t start;

    return succeeded(rd_kafka_query_watermark_offsets(reader->consumer, reader->queue->dead,
                                                      reader->partition, &start, end, KAFKA_LINE_PATIENCE_MS),
                     "read", reader->queue->dead, err);
}

static bool write_requests(struct reader *reader, struct error *err)
{
    rd_kafka_resp_err_t code = RD_KAFKA_RESP_ERR_NO_ERROR;
    struct sizes sizes;

    for (struct slice rest = buf_slice(&reader->requests); rest.size > 0 && !code;) {
        memcpy(&sizes, rest.data, sizeof(sizes));

        const char *job_id = rest.data + sizeof(sizes);
        const char *reply_to = job_id + sizes.job_id;

        code = rd_kafka_producev(
            reader->producer, RD_KAFKA_V_TOPIC(reader->queue->requests),
            RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY), RD_KAFKA_V_KEY(job_id, sizes.job_id),
            RD_KAFKA_V_VALUE((void *)(reply_to + sizes.reply_to), sizes.envelope),
            RD_KAFKA_V_HEADER("job_id", job_id, (ssize_t)sizes.job_id),
            RD_KAFKA_V_HEADER("reply_to", reply_to, (ssize_t)sizes.reply_to), RD_KAFKA_V_END);
        rest = slice_after(rest, sizeof(sizes) + sizes.job_id + sizes.reply_to + sizes.envelope);
    }
    return succeeded(code, "write to", reader->queue->requests, err);
}

/* Each has a key of its own, in case the topic is compacted. */
static bool write_marks(struct reader *reader, struct error *err)
{
    const struct span *marks = spans_of(&reader->marks);
    rd_kafka_resp_err_t code = RD_KAFKA_RESP_ERR_NO_ERROR;

    for (size_t i = 0; i < reader->marks.size / sizeof(*marks) && !code; i++) {
        AUTO_FREE char *key = mem_format(MARK_HEADER ":%" PRId64 "-%" PRId64, marks[i].first, marks[i].last);
        const char *value = reader->walk->action == DEAD_RETRY ? "retried" : "dropped";

        code = rd_kafka_producev(
            reader->producer, RD_KAFKA_V_TOPIC(reader->queue->dead), RD_KAFKA_V_PARTITION(reader->partition),
            RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY), RD_KAFKA_V_KEY(key, strlen(key)),
            RD_KAFKA_V_VALUE((void *)value, strlen(value)),
            RD_KAFKA_V_HEADER(MARK_HEADER, key + sizeof(MARK_HEADER), -1), RD_KAFKA_V_END);
    }
    return succeeded(code, "write to", reader->queue->dead, err);
}

/* A commit is confirmed a moment before readers can see it. */
static void await_end_beyond(const struct reader *reader, int64_t offset)
{
    int64_t until_us = clock_now_us() + KAFKA_LINE_PATIENCE_MS * US_PER_MS;
    struct error ignored;

    for (int64_t end; find_end(reader, &end, &ignored) && end <= offset && clock_now_us() < until_us;)
        nanosleep(&(struct timespec){.tv_nsec = RECHECK_NS}, NULL);
}

static bool transact(struct reader *reader, struct error *err)
{
    rd_kafka_t *rk = reader->producer;
    int64_t held_at;

    if (!transacted(rd_kafka_begin_transaction(rk), err))
        return false;
    if (!write_requests(reader, err) || !write_marks(reader, err) ||
        !succeeded(rd_kafka_flush(rk, KAFKA_LINE_PATIENCE_MS), "write to", reader->queue->dead, err) ||
        !find_end(reader, &held_at, err) ||
        !transacted(rd_kafka_commit_transaction(rk, KAFKA_LINE_PATIENCE_MS), err)) {
        rd_kafka_error_destroy(rd_kafka_abort_transaction(rk, KAFKA_LINE_PATIENCE_MS));
        return false;
    }
    reader->walk->done += reader->count;
    await_end_beyond(reader, held_at);
    return true;
}

/* Signals wait, since a transaction that is left open holds up the workers until it times out. */
static bool write_batch(struct reader *reader, struct error *err)
{
    sigset_t all, before;

    if (reader->count == 0)
        return true;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);

    bool ok = transact(reader, err);

    pthread_sigmask(SIG_SETMASK, &before, NULL);
    buf_clear(&reader->requests);
    buf_clear(&reader->marks);
    reader->extends_mark = false;
    reader->count = 0;
    return ok;
}

static bool add_to_batch(struct reader *reader, const struct dead_letter *letter, int64_t offset,
                         struct error *err)
{
    struct sizes sizes = {letter->job_id.size, letter->reply_to.size, letter->envelope.size};

    if (reader->walk->action == DEAD_RETRY) {
        buf_append(&reader->requests, (struct slice){(const char *)&sizes, sizeof(sizes)});
        buf_append(&reader->requests, letter->job_id);
        buf_append(&reader->requests, letter->reply_to);
        buf_append(&reader->requests, letter->envelope);
    }
    if (reader->extends_mark)
        spans_of(&reader->marks)[reader->marks.size / sizeof(struct span) - 1].last = offset;
    else
        add_span(&reader->marks, (struct span){offset, offset});
    reader->extends_mark = true;
    return (++reader->count < BATCH_LETTERS && reader->requests.size < BATCH_BYTES) ||
           write_batch(reader, err);
}

static bool note_mark(struct reader *reader, const rd_kafka_message_t *record, UNUSED struct error *err)
{
    struct slice header = kafka_header(record, MARK_HEADER);

    if (header.size == 0)
        return true;

    AUTO_FREE char *text = mem_format("%.*s", SLICE_BRIEF(header));
    char *dash;
    int64_t first = strtoll(text, &dash, 10);

    if (*dash == '-')
        add_span(&reader->marked, (struct span){first, MIN(strtoll(dash + 1, NULL, 10), record->offset)});
    return true;
}

static bool is_marked(struct reader *reader, int64_t offset)
{
    while (reader->marked.size > 0 && spans_of(&reader->marked)->last < offset)
        buf_consume(&reader->marked, sizeof(struct span));
    return reader->marked.size > 0 && spans_of(&reader->marked)->first <= offset;
}

static bool offer_letter(struct reader *reader, const rd_kafka_message_t *record, struct error *err)
{
    if (is_marked(reader, record->offset) || kafka_header(record, MARK_HEADER).size > 0)
        return true;

    AUTO_FREE char *position = mem_format("%d:%" PRId64, reader->partition, record->offset);
    int64_t wall_ms = rd_kafka_message_timestamp(record, NULL);
    const struct dead_letter letter = {
        .position = slice_of(position),
        .job_id = kafka_header(record, "job_id"),
        .envelope = {record->payload ?: "", record->len},
        .reply_to = kafka_header(record, "reply_to"),
        .result = kafka_header(record, "result"),
        .wall_us = wall_ms > 0 && wall_ms < INT64_MAX / US_PER_MS ? wall_ms * US_PER_MS : 0,
    };

    if (reader->walk->choose(reader->walk, &letter) && reader->producer)
        return add_to_batch(reader, &letter, record->offset, err);
    reader->extends_mark = false;
    return true;
}

static bool read_records(struct reader *reader, record_visitor *visit, struct error *err)
{
    const char *dead = reader->queue->dead;
    bool ok = true;

    if (rd_kafka_consume_start(reader->topic, reader->partition, RD_KAFKA_OFFSET_BEGINNING) < 0)
        return succeeded(rd_kafka_last_error(), "read", dead, err);
    for (bool has_more = true; ok && has_more && !reader->walk->is_stopped;) {
        rd_kafka_message_t *record =
            rd_kafka_consume(reader->topic, reader->partition, KAFKA_LINE_PATIENCE_MS);

        if (!record) {
            ok = succeeded(RD_KAFKA_RESP_ERR__TIMED_OUT, "read", dead, err);
            break;
        }
        has_more =
            record->err != RD_KAFKA_RESP_ERR__PARTITION_EOF && (record->err || record->offset < reader->end);
        ok = !has_more || (succeeded(record->err, "read", dead, err) && visit(reader, record, err));
        rd_kafka_message_destroy(record);
    }
    rd_kafka_consume_stop(reader->topic, reader->partition);
    return ok;
}

static bool walk_partition(struct reader *reader, struct error *err)
{
    buf_free(&reader->marked);
    if (!find_end(reader, &reader->end, err) || !read_records(reader, note_mark, err))
        return false;
    if (reader->marked.size > 0)
        qsort(reader->marked.data, reader->marked.size / sizeof(struct span), sizeof(struct span),
              compare_spans);
    return read_records(reader, offer_letter, err) && write_batch(reader, err);
}

/* All commands for a topic share an id, so this ends an earlier one's transaction, and shuts it out. */
static bool open_producer(const struct queue_config *queue, rd_kafka_t **rk, struct error *err)
{
    const struct kafka_setting settings[] = {{"transactional.id", queue->dead},
                                             {"transaction.timeout.ms", "30000"},
                                             {"retry.backoff.ms", "20"},
                                             {0}};

    *rk = kafka_line_open(RD_KAFKA_PRODUCER, queue, settings, err);
    return *rk && transacted(rd_kafka_init_transactions(*rk, 2 * KAFKA_LINE_PATIENCE_MS), err);
}

bool kafka_dead_walk(const struct queue_config *queue, struct dead_walk *walk, struct error *err)
{
    /* librdkafka waits a second after filling its queue, so that is bounded by bytes alone. */
    static const struct kafka_setting settings[] = {{"enable.partition.eof", "true"},
                                                    {"fetch.wait.max.ms", "10"},
                                                    {"queued.min.messages", "10000000"},
                                                    {"queued.max.messages.kbytes", "8192"},
                                                    {0}};
    AUTO_KAFKA_LINE rd_kafka_t *consumer = kafka_line_open(RD_KAFKA_CONSUMER, queue, settings, err);
    AUTO_KAFKA_LINE rd_kafka_t *producer = NULL;
    struct topic_shape shape;

    if (!consumer || !kafka_line_find_topic(consumer, queue->dead, &shape, err))
        return false;
    if (shape.partitions == 0)
        return true;
    if (walk->action != DEAD_LIST && !open_producer(queue, &producer, err))
        return false;

    struct reader reader = {.queue = queue, .walk = walk, .consumer = consumer, .producer = producer};
    bool ok = true;

    reader.topic = rd_kafka_topic_new(consumer, queue->dead, NULL);
    for (; ok && reader.partition < shape.partitions && !walk->is_stopped; reader.partition++)
        ok = walk_partition(&reader, err);
    rd_kafka_topic_destroy(reader.topic);
    buf_free(&reader.marked);
    buf_free(&reader.requests);
    buf_free(&reader.marks);
    return ok;
}
