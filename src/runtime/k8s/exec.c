/* The WebSocket protocol v4.channel.k8s.io, in which a message's first byte names its stream. The API server
 * and the kubelet pass that version's bytes on as they are; they would translate the next one's. */
#include "runtime/k8s/exec.h"

#include "base/json.h"
#include "net/websocket.h"

enum channel_number {
    CHANNEL_STDIN,
    CHANNEL_STDOUT,
    CHANNEL_STDERR,
    CHANNEL_STATUS,
};

enum {
    MAX_MESSAGE_BYTES = 256 * 1024,
    MAX_WORDS_BYTES = 1500,
    OPEN_TIMEOUT_MS = 30000,
};

struct exec {
    struct api *api;
    const struct exec_events *events;
    void *context;
    struct stream *stream; /* NULL once it has ended or was closed */
    struct websocket socket;
    unsigned char channel; /* of the message being read */
    struct buf unsent;
    struct buf last_words;
    struct buf status;
    struct timer *deadline;
    struct deferred flush;
    struct deferred release;
};

static void disconnect(struct exec *exec)
{
    stream_close(exec->stream);
    exec->stream = NULL;
    timer_stop(exec->deadline);
    loop_cancel(net_loop(exec->api->net), &exec->flush);
}

static void end(struct exec *exec, const struct error *cause)
{
    struct error err = *cause;
    struct error ignored;
    struct slice status = {0};
    const char *words = buf_text(&exec->last_words);
    AUTO_FREE char *message = json_parse(buf_slice(&exec->status), &status, &ignored)
                                  ? json_to_text(json_get(status, "message"))
                                  : NULL;

    if (*words || message)
        error_set(&err, ERROR_SANDBOX, "%.*s", (int)strcspn(*words ? words : message, "\n"),
                  *words ? words : message);
    disconnect(exec);
    exec->events->ended(exec->context, &err, *words);
}

static void end_because(struct exec *exec, enum error_kind kind, const char *cause)
{
    struct error err;

    error_set(&err, kind, "%s", cause);
    end(exec, &err);
}

static void take_message(struct exec *exec, struct slice payload)
{
    struct buf *kept = exec->channel == CHANNEL_STDERR ? &exec->last_words : &exec->status;

    if (exec->channel != CHANNEL_STDOUT)
        buf_append(kept, slice_head(payload, MAX_WORDS_BYTES - kept->size));
    else if (payload.size > 0)
        exec->events->output(exec->context, payload);
}

static void on_data(void *context, struct slice bytes)
{
    struct exec *exec = context;
    AUTO_BUF struct buf replies = {0};
    struct slice payload;
    struct error err;

    while (exec->stream && bytes.size > 0) {
        switch (websocket_parse(&exec->socket, &bytes, &payload, &replies)) {
        case WEBSOCKET_NEED_MORE:
            break;
        case WEBSOCKET_ACCEPTED:
            timer_stop(exec->deadline);
            exec->events->opened(exec->context);
            break;
        case WEBSOCKET_REFUSED:
            api_refusal(exec->api, exec->socket.status, payload, &err);
            end(exec, &err);
            break;
        case WEBSOCKET_BEGINNING:
            exec->channel = (unsigned char)payload.data[0];
            take_message(exec, slice_after(payload, 1));
            break;
        case WEBSOCKET_MORE:
            take_message(exec, payload);
            break;
        case WEBSOCKET_CLOSED:
            end_because(exec, ERROR_SANDBOX, "its channel was closed");
            break;
        case WEBSOCKET_BROKEN:
            end_because(exec, ERROR_SANDBOX, "what came on its channel is not a WebSocket's");
            break;
        }
    }
    if (exec->stream && replies.size > 0)
        buf_append(stream_output(exec->stream), buf_slice(&replies));
}

static void on_failed(void *context, const struct error *err)
{
    end(context, err);
}

static void on_overdue(void *context)
{
    end_because(context, ERROR_UNAVAILABLE, "the cluster did not answer a request for an exec");
}

static void flush(void *context)
{
    struct exec *exec = context;

    for (struct slice rest = buf_slice(&exec->unsent); rest.size > 0;)
        websocket_write(stream_output(exec->stream), (struct slice){(char[]){CHANNEL_STDIN}, 1},
                        slice_take(&rest, MAX_MESSAGE_BYTES));
    buf_clear(&exec->unsent);
}

void exec_write(struct exec *exec, struct slice bytes)
{
    if (!exec->stream)
        return;
    buf_append(&exec->unsent, bytes);
    loop_defer(net_loop(exec->api->net), &exec->flush);
}

static void release(void *context)
{
    struct exec *exec = context;

    websocket_free(&exec->socket);
    buf_free(&exec->unsent);
    buf_free(&exec->last_words);
    buf_free(&exec->status);
    free(exec);
}

static char *path_for(const struct api *api, const char *pod, const char *container,
                      const struct strlist *argv)
{
    AUTO_BUF struct buf rest = {0};

    buf_printf(&rest, "/%s/exec?container=%s&stdin=true&stdout=true&stderr=true", pod, container);
    for (size_t i = 0; i < argv->count; i++) {
        AUTO_FREE char *word = http_escape(argv->items[i]);

        buf_printf(&rest, "&command=%s", word);
    }
    return api_path(api, API_PODS, buf_text(&rest));
}

struct exec *exec_open(struct api *api, const char *pod, const char *container, const struct strlist *argv,
                       const struct exec_events *events, void *context)
{
    static const struct stream_events stream_events = {.data = on_data, .failed = on_failed};
    struct exec *exec = mem_alloc(sizeof(*exec));
    AUTO_FREE char *path = path_for(api, pod, container, argv);
    AUTO_FREE char *headers = mem_format("User-Agent: toolq/" PACKAGE_VERSION "\r\n%s%s",
                                         api->login.header ?: "", api->login.header ? "\r\n" : "");

    *exec = (struct exec){
        .api = api,
        .events = events,
        .context = context,
        .stream = stream_open(api->net, &api->login.endpoint, &stream_events, exec),
        .deadline = timer_new(net_loop(api->net), on_overdue, exec),
        .flush = {.run = flush, .context = exec},
        .release = {.run = release, .context = exec},
    };
    timer_start(exec->deadline, OPEN_TIMEOUT_MS);
    websocket_write_request(stream_output(exec->stream), api->config.authority, path, "v4.channel.k8s.io",
                            headers);
    return exec;
}

/* It lasts until the end of this turn, for the function that raised an event may still look at it. */
void exec_close(struct exec *exec)
{
    if (!exec)
        return;
    disconnect(exec);
    timer_free(exec->deadline);
    loop_defer(net_loop(exec->api->net), &exec->release);
}
