/* The parts of the Docker runtime that need no engine. */
#include "base/json.h"
#include "runtime/docker/attach.h"
#include "runtime/docker/create.h"
#include "runtime/docker/host.h"
#include "tests/unit/unit.h"

#define UPGRADED "HTTP/1.1 101 UPGRADED\r\nUpgrade: tcp\r\n\r\n"

/* Feeds `input` in reads of `step` bytes, and writes down what came out: a letter for each change of piece,
 * and the payloads. */
static char *transcribe(struct slice input, size_t step, struct error *err)
{
    static const char letters[] = {
        [ATTACH_ACCEPTED] = 'A',     [ATTACH_STDOUT] = 'O', [ATTACH_STDERR] = 'E',
        [ATTACH_ENGINE_ERROR] = 'X', [ATTACH_BROKEN] = '!',
    };
    CLEANUP(attach_parser_free) struct attach_parser parser = {0};
    struct buf out = {0};
    enum attach_piece last = ATTACH_NEED_MORE;

    for (; input.size > 0 && last != ATTACH_BROKEN; input = slice_after(input, step)) {
        struct slice read = slice_head(input, step);

        while (last != ATTACH_BROKEN) {
            struct slice payload = {0};
            enum attach_piece piece = attach_parse(&parser, &read, &payload, err);

            if (piece == ATTACH_NEED_MORE)
                break;
            if (piece != last)
                buf_append_byte(&out, letters[piece]);
            buf_append(&out, payload);
            last = piece;
        }
    }
    return buf_release(&out);
}

static void assert_transcript(struct slice input, const char *expected)
{
    for (size_t step = 1; step <= input.size; step++) {
        struct error err;
        AUTO_FREE char *actual = transcribe(input, step, &err);

        ck_assert_str_eq(actual, expected);
    }
}

TEST(attach_frames_come_out_the_same_however_they_are_split)
{
    assert_transcript(SLICE(UPGRADED "\1\0\0\0\0\0\0\3one"
                                     "\1\0\0\0\0\0\0\0"
                                     "\2\0\0\0\0\0\0\3two"
                                     "\3\0\0\0\0\0\0\5three"
                                     "\1\0\0\0\0\0\0\4\r\n\r\n"),
                      "AOoneEtwoXthreeO\r\n\r\n");
}

TEST(an_attach_may_be_accepted_with_200)
{
    assert_transcript(SLICE("HTTP/1.1 200 OK\r\n\r\n\1\0\0\0\0\0\0\2hi"), "AOhi");
}

TEST(a_frame_of_any_length_is_passed_on_without_waiting_for_its_end)
{
    assert_transcript(SLICE(UPGRADED "\1\0\0\0\377\377\377\377some"), "AOsome");
}

TEST(a_refused_or_malformed_attach_is_broken)
{
    AUTO_BUF struct buf endless = {0};
    struct error err;

    assert_transcript(SLICE("HTTP/1.1 404 Not Found\r\n\r\n"), "!");
    assert_transcript(SLICE("\r\n\r\n"), "!");
    assert_transcript(SLICE(UPGRADED "\0\0\0\0\0\0\0\1x"), "A!");
    assert_transcript(SLICE(UPGRADED "plain text"), "A!");
    buf_printf(&endless, "HTTP/1.1 200 %100000s", "");

    AUTO_FREE char *actual = transcribe(buf_slice(&endless), 4096, &err);

    ck_assert_str_eq(actual, "!");
    assert_mentions(err.message, "not HTTP");
}

TEST(hosts_are_read_as_the_docker_command_reads_them)
{
    struct host host;
    struct error err;

    unsetenv("DOCKER_TLS_VERIFY");
    unsetenv("DOCKER_CONTEXT");
    setenv("DOCKER_CONFIG", "/nonexistent", 1);
    ck_assert(host_parse(&host, NULL, &err));
    ck_assert_str_eq(host.endpoint.unix_path, "/var/run/docker.sock");
    host_free(&host);

    ck_assert(host_parse(&host, "tcp://engine", &err));
    ck_assert_str_eq(host.endpoint.host, "engine");
    ck_assert(host.endpoint.port == 2375 && !host.endpoint.tls);
    host_free(&host);

    ck_assert(host_parse(&host, "tcp://[::1]:99", &err));
    ck_assert_str_eq(host.endpoint.host, "::1");
    ck_assert_int_eq(host.endpoint.port, 99);
    host_free(&host);
}

TEST(a_host_that_cannot_be_used_is_refused)
{
    const char *const urls[] = {"ssh://engine", "unix://", "tcp://", "tcp://engine:port", "tcp://engine"};
    struct host host;
    struct error err;

    setenv("DOCKER_TLS_VERIFY", "1", 1);
    setenv("DOCKER_CERT_PATH", "/nonexistent", 1);
    for (size_t i = 0; i < ARRAY_SIZE(urls); i++) {
        ck_assert_msg(!host_parse(&host, urls[i], &err), "%s was accepted", urls[i]);
        host_free(&host);
    }
    assert_mentions(err.message, "/nonexistent/ca.pem");
}

TEST(a_dropped_limit_fails_the_container_and_advice_does_not)
{
    const struct spec spec = {.image = "tools"};
    struct error err;

    ck_assert(create_accept_warning(&spec, "IPv4 forwarding is disabled. Networking will not work.", &err));
    ck_assert(!create_accept_warning(&spec, "... the cgroup is not mounted. PIDs limit discarded.", &err));
    ck_assert_int_eq(err.kind, ERROR_SANDBOX);
    assert_mentions(err.message, "PIDs limit");
}

TEST(a_shared_network_namespace_gets_no_sysctl_or_hostname)
{
    char *const modes[] = {"host", "container:other"};

    for (size_t i = 0; i < ARRAY_SIZE(modes); i++) {
        const struct spec spec = {.mode = MODE_CLEAN, .read_only = true, .network_mode = modes[i]};
        AUTO_BUF struct buf text = {0};
        struct slice body;
        struct error err;

        create_write_body(&text, &(struct create_request){.spec = &spec, .cores = 1});
        ck_assert(json_parse(buf_slice(&text), &body, &err));
        ck_assert(json_string_is(json_get(json_get(body, "HostConfig"), "NetworkMode"), modes[i]));
        ck_assert_int_eq(json_type(json_get(json_get(body, "HostConfig"), "Sysctls")), JSON_ABSENT);
        ck_assert_int_eq(json_type(json_get(body, "Hostname")), JSON_ABSENT);
    }
}
