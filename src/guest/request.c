#include "guest/request.h"

#include "guest/fs.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MAX_WORD_BYTES = 6 * 1024 * 1024 /* no kernel takes more for a command */
};

char *request_path(const char *work, unsigned slot)
{
    return slot == 0 ? mem_format("%s/call", work) : mem_format("%s/call-%u", work, slot);
}

static void append_word(struct buf *words, const char *word)
{
    buf_append(words, (struct slice){word, strlen(word) + 1});
}

void request_init(struct request *request, const char *own_path, const char *workdir)
{
    *request = (struct request){.path = workdir ?: own_path,
                                .is_lasting = workdir,
                                .directory = -1,
                                .aside_path = own_path,
                                .aside = -1,
                                .file = -1,
                                .input = -1};
    request_reset(request);
}

void request_reset(struct request *request)
{
    struct buf *buffers[] = {&request->args,      &request->env,  &request->globs, &request->cwd,
                             &request->file_name, &request->argv, &request->envp,  &request->scratch};

    for (size_t i = 0; i < ARRAY_SIZE(buffers); i++)
        buf_clear(buffers[i]);
    fs_close(&request->directory);
    fs_close(&request->aside);
    fs_close(&request->file);
    fs_close(&request->input);
    for (char **variable = environ; *variable; variable++)
        append_word(&request->env, *variable);
    request->inherited_env_bytes = request->env.size;
}

struct slice request_own_variables(const struct request *request)
{
    return slice_after(buf_slice(&request->env), request->inherited_env_bytes);
}

static bool open_directory(const char *path, int *fd, struct error *err)
{
    if (*fd >= 0)
        return true;
    if (mkdir(path, 0755) == 0 || (errno == EEXIST && fs_remove(path) && mkdir(path, 0755) == 0))
        *fd = fs_open_directory(AT_FDCWD, path);
    return *fd >= 0 || error_from_errno(err, "cannot make the call's directory %s", path);
}

/* After a `chmod -R 644 .` no command could start, not even one to undo it. */
static bool open_workspace(const char *path, int *fd, struct error *err)
{
    struct stat status;

    if (*fd >= 0)
        return true;
    if (access(path, R_OK | X_OK) < 0 && lstat(path, &status) == 0 && S_ISDIR(status.st_mode))
        chmod(path, (status.st_mode & 07777) | S_IRUSR | S_IXUSR);
    *fd = fs_open_directory(AT_FDCWD, path);
    return *fd >= 0 || error_from_errno(err, "cannot open the workspace, %s", path);
}

static bool make_directory(struct request *request, struct error *err)
{
    return request->is_lasting ? open_workspace(request->path, &request->directory, err)
                               : open_directory(request->path, &request->directory, err);
}

bool request_prepare(struct request *request, struct error *err)
{
    return request->is_lasting || make_directory(request, err);
}

/* Decides from errno whose fault it is. */
static bool fail_to_write(const char *name, struct error *err)
{
    switch (errno) {
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
    case ENOMEM:
        return error_set(err, ERROR_TOO_LARGE,
                         "the sandbox has no room for `%.120s`; send less, or raise `mem_limit`", name);
    case EINVAL:
    case EISDIR:
    case ENOTDIR:
    case ENAMETOOLONG:
        return error_set(err, ERROR_BAD_ENVELOPE, "cannot write `%.120s` of `files`: %s", name,
                         strerror(errno));
    default:
        return error_from_errno(err, "cannot write `%.120s`", name);
    }
}

static bool begin_file(struct request *request, struct frame *frame, struct error *err)
{
    uint32_t mode;

    if (!frame_take_prefix(frame, &mode, sizeof(mode)))
        return error_set(err, ERROR_SANDBOX, "a file came without its mode");

    bool is_ours = slice_starts_with(frame->payload, SLICE(FRAME_ASIDE));
    bool goes_aside = is_ours && request->is_lasting;

    if (!make_directory(request, err) ||
        (goes_aside && !open_directory(request->aside_path, &request->aside, err)))
        return false;
    buf_clear(&request->file_name);
    buf_append(&request->file_name, slice_after(frame->payload, is_ours ? strlen(FRAME_ASIDE) : 0));

    const char *name = buf_text(&request->file_name);

    fs_close(&request->file);
    request->file = fs_open_beneath(goes_aside ? request->aside : request->directory, name,
                                    O_WRONLY | O_CREAT | O_TRUNC | O_NONBLOCK);
    return (request->file >= 0 && fchmod(request->file, mode & 0777) == 0) || fail_to_write(name, err);
}

static bool add_input(struct request *request, struct slice bytes, struct error *err)
{
    if (request->input < 0)
        request->input = memfd_create("stdin", MFD_CLOEXEC);
    return (request->input >= 0 && fs_write_all(request->input, bytes)) || fail_to_write("stdin", err);
}

static bool add_word(struct buf *words, const struct frame *frame, struct error *err)
{
    if (words->size + frame->payload.size > MAX_WORD_BYTES)
        return error_set(err, ERROR_TOO_LARGE,
                         frame->type == FRAME_GLOB ? "`outputs` is too long; use fewer patterns"
                                                   : SPAWN_TOO_LARGE);
    buf_append(words, frame->payload);
    if (!(frame->flags & FRAME_MORE))
        buf_append_byte(words, '\0');
    return true;
}

bool request_add(struct request *request, struct frame *frame, struct error *err)
{
    switch (frame->type) {
    case FRAME_ARG:
        return add_word(&request->args, frame, err);
    case FRAME_ENV:
        return add_word(&request->env, frame, err);
    case FRAME_GLOB:
        return add_word(&request->globs, frame, err);
    case FRAME_CWD:
        return add_word(&request->cwd, frame, err);
    case FRAME_STDIN:
        return add_input(request, frame->payload, err);
    case FRAME_FILE:
        return begin_file(request, frame, err);
    case FRAME_FILE_DATA:
        return fs_write_all(request->file, frame->payload) ||
               fail_to_write(buf_text(&request->file_name), err);
    default:
        return error_set(err, ERROR_SANDBOX, "a frame of type %d has no place in a request", frame->type);
    }
}

static void name_envelope(struct request *request)
{
    const struct slice placeholder = SLICE("{envelope}");
    struct slice rest = buf_slice(&request->args);
    struct buf named = request->scratch;
    const char *found;

    while ((found = memmem(rest.data, rest.size, placeholder.data, placeholder.size))) {
        size_t before = (size_t)(found - rest.data);

        buf_append(&named, slice_head(rest, before));
        buf_printf(&named, "%s/%s", request->aside_path, buf_text(&request->file_name));
        rest = slice_after(rest, before + placeholder.size);
    }
    buf_append(&named, rest);
    request->scratch = request->args;
    request->args = named;
}

/* Makes an array in `pointers` of the words, with NULL after them. */
static char **point_at(struct buf *words, struct buf *pointers, size_t *count)
{
    char *text = buf_text(words);
    char *word = NULL;

    buf_clear(pointers);
    for (size_t at = 0; at < words->size; at += strlen(word) + 1) {
        word = text + at;
        buf_append(pointers, BYTES_OF(word));
    }
    *count = pointers->size / sizeof(word);
    word = NULL;
    buf_append(pointers, BYTES_OF(word));
    return (char **)(void *)pointers->data;
}

static int compare_names(const char *a, const char *b)
{
    return strncmp(a, b, strcspn(a, "=") + 1);
}

/* By name, and then in the order given. */
static int compare_variables(const void *left, const void *right)
{
    const char *a = *(char *const *)left;
    const char *b = *(char *const *)right;
    int order = compare_names(a, b);

    return order ? order : (a > b) - (a < b);
}

char **request_environment(struct request *request)
{
    size_t count;
    size_t kept = 0;
    char **variables = point_at(&request->env, &request->envp, &count);

    qsort(variables, count, sizeof(*variables), compare_variables);
    for (size_t i = 0; i < count; i++)
        if (i + 1 == count || compare_names(variables[i], variables[i + 1]) != 0)
            variables[kept++] = variables[i];
    variables[kept] = NULL;
    return variables;
}

bool request_complete(struct request *request, uint64_t run_flags, struct command *command, struct error *err)
{
    size_t count;

    fs_close(&request->file); /* a program cannot be run while it is open for writing */
    if (!make_directory(request, err))
        return false;
    if (request->input >= 0)
        lseek(request->input, 0, SEEK_SET);
    else if ((request->input = open("/dev/null", O_RDONLY | O_CLOEXEC)) < 0)
        return error_from_errno(err, "cannot open /dev/null");
    if (run_flags & RUN_NAME_ENVELOPE)
        name_envelope(request);
    command->argv = point_at(&request->args, &request->argv, &count);
    command->envp = request_environment(request);
    command->is_shell = run_flags & RUN_IN_SHELL;
    command->directory = request->directory;
    command->cwd = request->cwd.size > 1 ? buf_text(&request->cwd) : NULL;
    command->stdio[STDIN_FILENO] = request->input;
    return true;
}
