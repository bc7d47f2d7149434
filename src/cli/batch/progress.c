#include "cli/batch/progress.h"

#include "base/clock.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define ERASE_LINE "\033[K"

enum {
    DEFAULT_COLUMNS = 80,
    BAR_COLUMNS = 24,
    ROOM_FOR_FIGURES = 54,
};

static size_t terminal_columns(void)
{
    struct winsize size;

    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : DEFAULT_COLUMNS;
}

static double update_rate(struct progress *progress, struct sample now)
{
    struct sample *slot = &progress->samples[progress->draws++ % PROGRESS_SAMPLES];
    struct sample then = *slot;

    *slot = now;
    return (double)(now.calls - then.calls) * US_PER_SECOND /
           (double)MAX(now.elapsed_us - then.elapsed_us, 1);
}

static void put_duration(struct buf *out, int64_t seconds)
{
    if (seconds >= 3600)
        buf_printf(out, "%" PRId64 ":%02" PRId64, seconds / 3600, seconds / 60 % 60);
    else
        buf_printf(out, "%" PRId64, seconds / 60);
    buf_printf(out, ":%02" PRId64, seconds % 60);
}

static void put_bar(struct buf *out, size_t done, size_t total, size_t columns)
{
    if (columns >= BAR_COLUMNS + ROOM_FOR_FIGURES) {
        buf_append_byte(out, '[');
        for (size_t i = 0; i < BAR_COLUMNS; i++)
            buf_append_byte(out, i < done * BAR_COLUMNS / total ? '#' : '.');
        buf_append_text(out, "] ");
    }
    buf_printf(out, "%zu%%  %zu/%zu", done * 100 / total, done, total);
}

void progress_draw(struct progress *progress, const struct tally *tally, int64_t elapsed_us)
{
    AUTO_BUF struct buf text = {0};
    double rate = update_rate(progress, (struct sample){elapsed_us, tally->done - tally->kept});
    size_t total = MAX(tally->total, tally->done); /* the file may have grown */
    size_t columns = terminal_columns();

    if (tally->total > 0)
        put_bar(&text, tally->done, total, columns);
    else
        buf_printf(&text, "%zu done", tally->done);
    buf_printf(&text, "  %.*f/s  ", rate < 100, rate);

    bool foreseeable = tally->total > 0 && rate > 0;

    put_duration(&text, foreseeable ? (int64_t)((double)(total - tally->done) / rate) + 1
                                    : elapsed_us / US_PER_SECOND);
    buf_append_text(&text, foreseeable ? " left" : " so far");
    if (tally->failed > 0)
        buf_printf(&text, "  %zu failed", tally->failed);

    /* A line that wrapped could not be drawn over. */
    fprintf(stderr, "\r%.*s" ERASE_LINE, (int)columns - 1, buf_text(&text));
    progress->visible = true;
}

void progress_erase(struct progress *progress)
{
    if (progress->visible)
        fputs("\r" ERASE_LINE, stderr);
    progress->visible = false;
}
