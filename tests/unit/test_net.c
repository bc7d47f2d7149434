/* Streams and HTTP requests, against a peer in a child process. */
#include "net/http.h"
#include "tests/unit/unit.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

struct scene {
    struct loop *loop;
    struct net *net;
    struct endpoint endpoint;
    pid_t peer;
    struct stream *stream;
    struct http_exchange *exchange;
    struct buf received;
    size_t enough; /* bytes after which to hang up */
    int status;
    struct error err;
};

/* The peer waits for the first bytes, answers with `reply` or else echoes, and hangs up if told to. */
static void play_peer(int listener, const char *reply, bool hangs_up)
{
    int peer = accept(listener, NULL, NULL);
    char bytes[4096];

    for (ssize_t count; (count = recv(peer, bytes, sizeof(bytes), 0)) > 0;) {
        send(peer, reply ? reply : bytes, reply ? strlen(reply) : (size_t)count, MSG_NOSIGNAL);
        if (hangs_up)
            break;
    }
    _exit(0);
}

static void set_up(struct scene *scene, const char *reply, bool hangs_up)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof(address);
    int listener = socket(AF_INET, SOCK_STREAM, 0);

    ck_assert(listener >= 0 && bind(listener, (struct sockaddr *)&address, size) == 0);
    ck_assert(listen(listener, 1) == 0 && getsockname(listener, (struct sockaddr *)&address, &size) == 0);
    *scene = (struct scene){.endpoint = {.host = "127.0.0.1", .port = ntohs(address.sin_port)}};
    scene->peer = fork();
    if (scene->peer == 0)
        play_peer(listener, reply, hangs_up);
    close(listener);
    scene->loop = loop_new(&scene->err);
    scene->net = net_new(scene->loop, &scene->err);
}

static void tear_down(struct scene *scene)
{
    stream_close(scene->stream);
    net_free(scene->net);
    loop_free(scene->loop);
    buf_free(&scene->received);
    kill(scene->peer, SIGKILL);
    waitpid(scene->peer, NULL, 0);
}

static void on_data(void *context, struct slice bytes)
{
    struct scene *scene = context;

    buf_append(&scene->received, bytes);
    if (scene->received.size != scene->enough)
        return;
    stream_close(scene->stream);
    scene->stream = NULL;
    http_cancel(scene->exchange);
    loop_stop(scene->loop);
}

static void on_failed(void *context, const struct error *err)
{
    struct scene *scene = context;

    scene->err = *err;
    loop_stop(scene->loop);
}

static void on_done(void *context, const struct http_response *response, const struct error *err)
{
    struct scene *scene = context;

    if (err) {
        on_failed(scene, err);
        return;
    }
    scene->status = response->status;
    buf_printf(&scene->received, "[%.*s]%s", SLICE_ARG(buf_slice(&response->body)),
               http_header(response, "x-mark") ?: "");
    loop_stop(scene->loop);
}

static void converse(struct scene *scene, struct slice message)
{
    static const struct stream_events events = {.data = on_data, .failed = on_failed};

    scene->stream = stream_open(scene->net, &scene->endpoint, &events, scene);
    buf_append(stream_output(scene->stream), message);
    loop_run(scene->loop);
}

static void fetch(struct scene *scene, struct http_request request)
{
    request.endpoint = &scene->endpoint;
    request.method = "GET";
    request.path = "/";
    scene->exchange = http_send(scene->net, &request, (struct http_events){on_data, on_done}, scene);
    loop_run(scene->loop);
}

TEST(a_write_larger_than_the_socket_buffers_arrives_whole_and_past_any_proxy)
{
    struct scene scene;
    AUTO_BUF struct buf message = {0};

    setenv("all_proxy", "http://127.0.0.1:1", 1);
    for (int64_t number = 0; message.size < 16 << 20; number++)
        buf_append_number(&message, number);
    set_up(&scene, NULL, false);
    scene.enough = message.size;
    converse(&scene, buf_slice(&message));
    ck_assert(slice_equal(buf_slice(&scene.received), buf_slice(&message)));
    tear_down(&scene);
}

TEST(last_words_come_before_the_hang_up)
{
    struct scene scene;

    set_up(&scene, "go away", true);
    converse(&scene, SLICE("hello"));
    assert_slice(buf_slice(&scene.received), "go away");
    ck_assert_int_eq(scene.err.kind, ERROR_UNAVAILABLE);
    tear_down(&scene);
}

TEST(a_missing_socket_is_named)
{
    struct scene scene;

    set_up(&scene, NULL, false);
    scene.endpoint.unix_path = "/nonexistent/sock";
    converse(&scene, SLICE("hello"));
    ck_assert_str_eq(scene.err.message, "cannot reach /nonexistent/sock: No such file or directory");
    tear_down(&scene);
}

TEST(a_streamed_body_is_handed_over_before_the_end)
{
    struct scene scene;

    set_up(&scene, "HTTP/1.1 200 OK\r\nX-Mark:  m \r\nContent-Length: 4\r\n\r\nbody", false);
    fetch(&scene, (struct http_request){0});
    assert_slice(buf_slice(&scene.received), "body[]m");
    tear_down(&scene);
}

TEST(the_body_of_a_refusal_is_collected)
{
    struct scene scene;

    set_up(&scene, "HTTP/1.1 404 Not Found\r\nContent-Length: 4\r\n\r\nbody", false);
    fetch(&scene, (struct http_request){0});
    ck_assert_int_eq(scene.status, 404);
    assert_slice(buf_slice(&scene.received), "[body]");
    tear_down(&scene);
}

TEST(an_exchange_can_be_cancelled_from_its_data_event)
{
    struct scene scene;

    set_up(&scene, "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nbody", false);
    scene.enough = 4;
    fetch(&scene, (struct http_request){0});
    assert_slice(buf_slice(&scene.received), "body");
    tear_down(&scene);
}

TEST(a_response_that_stalls_runs_into_either_limit)
{
    const struct http_request requests[] = {{.timeout_ms = 50}, {.silence_ms = 50}};

    for (size_t i = 0; i < ARRAY_SIZE(requests); i++) {
        struct scene scene;

        set_up(&scene, "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nbody", false);
        fetch(&scene, requests[i]);
        ck_assert_int_eq(scene.err.kind, ERROR_UNAVAILABLE);
        tear_down(&scene);
    }
}
