#include "sandbox/files.h"

#include "base/encoding.h"
#include "base/json.h"
#include "base/utf8.h"

#include <limits.h>

enum {
    MAX_GLOBS = 1000,
    PLAIN_MODE = 0644,
    EXECUTABLE_MODE = 0755
};

bool files_read_path(struct buf *path, struct slice string, struct error *err)
{
    buf_clear(path);
    json_unquote(path, string);
    if (path->size == 0 || path->size >= PATH_MAX || slice_has(buf_slice(path), '\0'))
        return error_set(err, ERROR_INVALID, "a path must be 1 to %d bytes long, with no NUL", PATH_MAX - 1);
    return true;
}

/* A path that names something below the call's directory. */
static bool read_inner_path(struct buf *path, struct slice string, struct error *err)
{
    if (!files_read_path(path, string, err))
        return false;

    const char *text = buf_text(path);
    const char *problem = text[0] == '/' ? "is absolute" : NULL;

    for (const char *name = text, *end; !problem; name = end + 1) {
        end = strchrnul(name, '/');

        struct slice part = {name, (size_t)(end - name)};

        if (slice_equal(part, SLICE("..")))
            problem = "has `..` in it";
        else if (part.size > NAME_MAX)
            problem = "has a name of more than 255 bytes";
        else if (!*end && (part.size == 0 || slice_equal(part, SLICE("."))))
            problem = "names a directory";
        else if (!*end)
            return true;
    }
    return error_set(err, ERROR_INVALID, "`%.*s` %s: name a file below the call's directory",
                     SLICE_BRIEF(buf_slice(path)), problem);
}

static bool read_mode(uint32_t *mode, struct slice string, struct error *err)
{
    AUTO_FREE char *text = json_to_text(string);
    char *end = NULL;
    unsigned long number = text ? strtoul(text, &end, 8) : 0;

    if (end == text || *end || number > 0777)
        return error_set(err, ERROR_INVALID, "`mode` must be in octal, from \"0000\" to \"0777\"");
    *mode = (uint32_t)number;
    return true;
}

bool files_read_content(struct buf *content, uint32_t *mode, struct slice value, struct error *err)
{
    AUTO_BUF struct buf scratch = {0};
    struct slice base64;
    struct slice mode_string;
    const struct json_field fields[] = {{"base64", JSON_STRING, &base64},
                                        {"mode", JSON_STRING, &mode_string}};

    buf_clear(content);
    if (json_type(value) == JSON_STRING) {
        json_unquote(content, value);
        *mode = slice_starts_with(buf_slice(content), SLICE("#!")) ? EXECUTABLE_MODE : PLAIN_MODE;
        return true;
    }
    if (json_type(value) != JSON_OBJECT)
        return error_set(err, ERROR_INVALID, "give its text, or an object with `base64`");
    if (!json_pick(value, fields, ARRAY_SIZE(fields), JSON_REFUSE_OTHERS, err) ||
        !json_expect(base64, JSON_STRING, SLICE("base64"), err))
        return false;
    if (!base64_decode(content, json_view(base64, &scratch)))
        return error_set(err, ERROR_INVALID, "`base64` must be in the standard alphabet, with padding");
    *mode = PLAIN_MODE;
    return mode_string.size == 0 || read_mode(mode, mode_string, err);
}

void files_request_one(struct buf *request, struct slice path, uint32_t mode, struct slice content)
{
    frame_put_prefixed(request, FRAME_FILE, 0, BYTES_OF(mode), path);
    if (content.size > 0)
        frame_put(request, FRAME_FILE_DATA, 0, content);
}

bool files_request(struct buf *request, struct slice files, struct error *err)
{
    AUTO_BUF struct buf path = {0};
    AUTO_BUF struct buf content = {0};
    uint32_t mode = 0;

    for (struct json_entry file = json_entries(files); json_next(&file);) {
        if (!read_inner_path(&path, file.key, err))
            return error_wrap(err, "in `files`");
        if (!files_read_content(&content, &mode, file.value, err))
            return error_wrap(err, "file `%.*s`", SLICE_BRIEF(buf_slice(&path)));
        files_request_one(request, buf_slice(&path), mode, buf_slice(&content));
    }
    return true;
}

bool files_request_outputs(struct buf *request, struct slice globs, struct error *err)
{
    AUTO_BUF struct buf pattern = {0};
    size_t count = 0;

    for (struct json_entry glob = json_entries(globs); json_next(&glob);) {
        if (++count > MAX_GLOBS)
            return error_set(err, ERROR_TOO_LARGE, "`outputs` has more than %d globs: use wider ones",
                             MAX_GLOBS);
        if (!json_expect(glob.value, JSON_STRING, SLICE("outputs[]"), err))
            return false;
        if (!read_inner_path(&pattern, glob.value, err))
            return error_wrap(err, "in `outputs`");
        frame_put(request, FRAME_GLOB, 0, buf_slice(&pattern));
    }
    return true;
}

bool files_request_cwd(struct buf *request, struct slice cwd, struct error *err)
{
    AUTO_BUF struct buf path = {0};

    if (cwd.size == 0)
        return true;
    if (!files_read_path(&path, cwd, err))
        return error_wrap(err, "in `cwd`");
    frame_put(request, FRAME_CWD, 0, buf_slice(&path));
    return true;
}

/* Text is the form for a file that would be just as usable if it were sent back in as text. */
void files_describe_content(struct buf *out, struct slice content, const unsigned *mode)
{
    bool needs_mode = mode && (*mode & 0111) && !slice_starts_with(content, SLICE("#!"));

    if (!needs_mode && !slice_has(content, '\0') && utf8_is_valid(content)) {
        json_quote(out, content);
        return;
    }
    buf_append_text(out, "{\"base64\":\"");
    base64_encode(out, content);
    if (mode)
        buf_printf(out, "\",\"mode\":\"%04o", *mode);
    buf_append_text(out, "\"}");
}

/* With U+FFFD for their odd bytes two names could be the same, and a reader would drop one file. */
static void quote_path(struct buf *out, struct slice path)
{
    AUTO_BUF struct buf escaped = {0};

    if (!utf8_is_valid(path)) {
        utf8_append_printable(&escaped, path);
        path = buf_slice(&escaped);
    }
    json_quote(out, path);
}

void files_describe(struct buf *out, const struct output_file *files)
{
    buf_append_byte(out, '{');
    for (const struct output_file *file = files; file; file = file->next) {
        json_comma(out);
        quote_path(out, slice_of(file->path));
        buf_append_byte(out, ':');
        files_describe_content(out, buf_slice(&file->content), &file->mode);
    }
    buf_append_byte(out, '}');
}
