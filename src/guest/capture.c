#include "guest/capture.h"

#include "guest/fs.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum {
    PIECE_BYTES = FRAME_MAX_PAYLOAD - sizeof(uint64_t)
};

static void send_block(void *context, enum sentinel_event event, struct slice data)
{
    static const enum frame_type types[] = {
        [SENTINEL_BEGIN] = FRAME_BLOCK_BEGIN,
        [SENTINEL_DATA] = FRAME_BLOCK_DATA,
        [SENTINEL_END] = FRAME_BLOCK_END,
    };
    struct capture *capture = context;

    frame_put(&capture->link->output, types[event], capture->call, data);
}

bool capture_prepare(struct capture *capture, struct error *err)
{
    int ends[2];

    if (capture->fd >= 0)
        return true;
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_from_errno(err, "cannot make a pipe");
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    capture->fd = ends[0];
    capture->write_fd = ends[1];
    return true;
}

bool capture_open(struct capture *capture, uint32_t call, const struct frame_run *run, struct error *err)
{
    bool finds_blocks = capture->type == FRAME_STDOUT && (run->flags & RUN_FIND_BLOCKS);

    capture->call = call;
    capture->total = 0;
    capture->head_limit = run->max_output_bytes / 2;
    capture->tail_limit = run->max_output_bytes - capture->head_limit;
    if (run->flags & RUN_BACKGROUND) /* the router takes it all, and keeps the latest */
        capture->head_limit = UINT64_MAX;
    capture->live_limit = run->flags & RUN_STREAM ? FRAME_MAX_LIVE_BYTES : 0;
    capture->blocks = (struct sentinel){.found = finds_blocks ? send_block : NULL, .context = capture};
    return capture_prepare(capture, err);
}

static void send_piece(struct capture *capture, uint64_t offset, struct slice bytes)
{
    frame_put_prefixed(&capture->link->output, capture->type, capture->call, BYTES_OF(offset), bytes);
}

static void send_live(struct capture *capture, struct slice bytes)
{
    enum frame_type type = capture->type == FRAME_STDOUT ? FRAME_LIVE_STDOUT : FRAME_LIVE_STDERR;

    if (capture->total >= capture->head_limit && capture->total < capture->live_limit)
        frame_put_prefixed(&capture->link->output, type, capture->call, BYTES_OF(capture->total), bytes);
}

static size_t place_in_ring(const struct capture *capture, uint64_t offset)
{
    return (size_t)((offset - capture->head_limit) % capture->tail_limit);
}

/* Deals with as many of `bytes` as go to one place, and returns their number. */
static size_t keep_some(struct capture *capture, struct slice bytes)
{
    if (capture->total < capture->head_limit) {
        bytes = slice_head(bytes, capture->head_limit - capture->total);
        send_piece(capture, capture->total, bytes);
    } else if (capture->tail.size < capture->tail_limit) {
        bytes = slice_head(bytes, capture->tail_limit - capture->tail.size);
        buf_append(&capture->tail, bytes);
    } else if (capture->tail_limit > 0) {
        size_t place = place_in_ring(capture, capture->total);

        bytes = slice_head(bytes, capture->tail.size - place);
        memcpy(capture->tail.data + place, bytes.data, bytes.size);
    }
    send_live(capture, bytes);
    capture->total += bytes.size;
    return bytes.size;
}

/* Reads once, and returns how many bytes came. */
static size_t read_piece(struct capture *capture)
{
    char piece[PIECE_BYTES];
    ssize_t count = read(capture->fd, piece, sizeof(piece));

    if (count <= 0) {
        if (count == 0 || errno != EAGAIN)
            fs_close(&capture->fd);
        return 0;
    }

    struct slice bytes = {piece, (size_t)count};

    if (capture->blocks.found)
        sentinel_feed(&capture->blocks, bytes);
    while (bytes.size > 0)
        bytes = slice_after(bytes, keep_some(capture, bytes));
    return (size_t)count;
}

void capture_poll(struct capture *capture, int events)
{
    if (events & POLLIN)
        read_piece(capture);
    else if (events)
        fs_close(&capture->fd);
}

/* Takes what is there now and no more, for a process of another call may hold the pipe too. */
static void drain(struct capture *capture)
{
    int left = 0;
    size_t count;

    ioctl(capture->fd, FIONREAD, &left);
    for (; left > 0 && (count = read_piece(capture)) > 0; left -= (int)count)
        link_relieve(capture->link);
}

void capture_finish(struct capture *capture)
{
    if (capture->fd >= 0)
        drain(capture);
    for (uint64_t offset = capture->total - capture->tail.size; offset < capture->total;) {
        struct slice rest = slice_after(buf_slice(&capture->tail), place_in_ring(capture, offset));
        struct slice piece = slice_head(rest, MIN(PIECE_BYTES, capture->total - offset));

        send_piece(capture, offset, piece);
        link_relieve(capture->link);
        offset += piece.size;
    }
    buf_clear(&capture->tail);
}

void capture_close(struct capture *capture)
{
    fs_close(&capture->fd);
    fs_close(&capture->write_fd);
}
