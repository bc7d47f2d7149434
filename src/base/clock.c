#include "base/clock.h"

#include <ctype.h>

void clock_format(struct buf *out, int64_t wall_us)
{
    time_t seconds = wall_us / US_PER_SECOND;
    struct tm utc;

    gmtime_r(&seconds, &utc);
    buf_printf(out, "%04d-%02d-%02dT%02d:%02d:%02d.%03dZ", utc.tm_year + 1900, utc.tm_mon + 1, utc.tm_mday,
               utc.tm_hour, utc.tm_min, utc.tm_sec, (int)(wall_us % US_PER_SECOND / US_PER_MS));
}

bool clock_parse(const char *text, int64_t *wall_us)
{
    struct tm time = {0};
    int64_t fraction_us = 0;

    text = strptime(text, "%Y-%m-%d", &time);
    if (!text || !*text || !strchr("Tt ", *text) || !(text = strptime(text + 1, "%H:%M:%S", &time)))
        return false;
    if (*text == '.')
        for (int64_t weight = US_PER_SECOND / 10; isdigit((unsigned char)*++text); weight /= 10)
            fraction_us += (*text - '0') * weight;
    text = *text == 'z' ? text + 1 : strptime(text, "%z", &time);
    if (!text || *text)
        return false;

    long offset_seconds = time.tm_gmtoff;

    *wall_us = (timegm(&time) - offset_seconds) * US_PER_SECOND + fraction_us;
    return true;
}
