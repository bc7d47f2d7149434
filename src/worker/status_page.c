/* The page's files, which hold no data and so are open to all, and the report that the page asks for. */
#include "worker/status_private.h"

/* The assembler finds the files on the include path. */
#define EMBED(name, file)                                                                                    \
    __asm__(".pushsection .rodata\n" #name ":\n.incbin \"src/worker/page/" file "\"\n.byte 0\n.popsection"); \
    extern const char name[] __attribute__((visibility("hidden")))

EMBED(page_html, "index.html");
EMBED(page_css, "page.css");
EMBED(page_js, "page.js");
EMBED(page_icon, "icon.svg");

enum {
    STORE_PATIENCE_MS = 3000,

    /* However many are watching, the pool's snapshots are read and merged no more often than this. */
    REUSE_US = 500 * US_PER_MS,
};

static const struct file {
    const char *path;
    const char *type;
    const char *text;
} files[] = {
    {"/", "text/html; charset=utf-8", page_html},
    {"/page.css", "text/css; charset=utf-8", page_css},
    {"/page.js", "text/javascript; charset=utf-8", page_js},
    {"/icon.svg", "image/svg+xml", page_icon},
};

struct reader {
    struct page *page;
    struct http_incoming *request;
    struct reader *prev, *next;
};

struct page {
    struct status *status;
    struct reader *readers; /* who wait for the store */
    struct store_wait wait;
    struct timer *patience;
    struct buf report;
    int64_t reusable_until_us;
};

static void serve_file(void *context, struct http_incoming *request, UNUSED struct buf *body)
{
    const struct file *file = context;

    http_reply(request, HTTP_OK, file->type, slice_of(file->text));
}

static void forget_reader(void *context)
{
    struct reader *reader = context;

    DL_DELETE(reader->page->readers, reader);
    free(reader);
}

static void answer_readers(struct page *page, struct slice posts, const char *notice)
{
    AUTO_BUF struct buf snapshots = {0};

    status_write_snapshot(page->status, &snapshots);
    buf_append_byte(&snapshots, '\n');
    buf_append(&snapshots, posts);
    buf_clear(&page->report);
    status_write_report(buf_slice(&snapshots), notice, &page->report);
    page->reusable_until_us = clock_now_us() + REUSE_US;
    timer_stop(page->patience);
    while (page->readers) {
        http_reply(page->readers->request, HTTP_OK, HTTP_JSON, buf_slice(&page->report));
        forget_reader(page->readers);
    }
}

static void on_posts(struct store_wait *wait, struct slice posts, const struct error *err)
{
    AUTO_FREE char *notice = err ? mem_format("Only this worker is shown: %s.", err->message) : NULL;

    answer_readers(CONTAINER_OF(wait, struct page, wait), posts, notice);
}

static void on_silence(void *page)
{
    answer_readers(page, SLICE(""), "Only this worker is shown: the store does not answer.");
}

static void ask_store(struct page *page, struct store *store)
{
    if (!page->wait.request)
        store_read_posts(store, &page->wait);
    if (!timer_is_set(page->patience))
        timer_start(page->patience, STORE_PATIENCE_MS);
}

static void serve_report(void *context, struct http_incoming *request, UNUSED struct buf *body)
{
    struct page *page = context;
    const struct worker *worker = page->status->worker;

    if (clock_now_us() < page->reusable_until_us) {
        http_reply(request, HTTP_OK, HTTP_JSON, buf_slice(&page->report));
        return;
    }

    struct reader *reader = mem_alloc(sizeof(*reader));

    *reader = (struct reader){.page = page, .request = request};
    DL_APPEND(page->readers, reader);
    if (worker->store && worker->store->is_shared) {
        http_hold(request, forget_reader, reader);
        ask_store(page, worker->store);
    } else {
        answer_readers(page, SLICE(""),
                       worker->store ? NULL : "Only this worker is shown: to see the pool, set `store_url`.");
    }
}

void status_serve(struct worker *worker, struct http_server *server)
{
    struct page *page = mem_alloc(sizeof(*page));

    page->status = worker->status;
    page->wait.done = on_posts;
    page->patience = timer_new(worker->loop, on_silence, page);
    worker->status->page = page;
    for (const struct file *file = files; file < files + ARRAY_SIZE(files); file++)
        http_server_route(server,
                          (struct http_route){"GET", file->path, serve_file, (void *)file, .open = true});
    http_server_route(server, (struct http_route){"GET", "/status", serve_report, .context = page});
}

/* The store has closed by now, and with that every reader has been answered. */
void status_page_free(struct page *page)
{
    timer_free(page->patience);
    buf_free(&page->report);
    free(page);
}
