#include "runtime/docker/upload.h"

#include "guest/binary.h"

#include <archive.h>
#include <archive_entry.h>

/* An owner needs no capability to change a file, so the guest belongs to an id that nobody runs as: not to
 * root, and not to `nobody`. It is below 65536, all that a user namespace may have. */
enum {
    GUEST_OWNER = 65533
};

struct file {
    const char *path;
    mode_t mode;
    int owner;
    struct slice content;
};

/* An upload reaches into volumes, where it would overwrite a file of the user's. */
static bool has_volume_in_etc(const struct spec *spec)
{
    for (size_t i = 0; i < spec->volumes.count; i++)
        if (strstr(spec->volumes.items[i], ":/etc"))
            return true;
    return false;
}

bool upload_hosts_suits(const struct spec *spec)
{
    return strcmp(spec->network_mode, "none") == 0 && !has_volume_in_etc(spec);
}

enum upload_kind upload_kind_for(const struct spec *spec)
{
    if (spec->read_only)
        return UPLOAD_TO_VOLUME;
    return upload_hosts_suits(spec) ? UPLOAD_WITH_HOSTS : UPLOAD_TO_ROOT;
}

const char *upload_destination(enum upload_kind kind)
{
    return kind == UPLOAD_TO_VOLUME ? UPLOAD_DIRECTORY : "/";
}

static bool add_file(struct archive *archive, const char *directory, struct file file)
{
    AUTO_FREE char *path = mem_format(".%s/%s", directory, file.path);
    struct archive_entry *entry = archive_entry_new();

    archive_entry_set_pathname(entry, path);
    archive_entry_set_mode(entry, file.mode);
    archive_entry_set_uid(entry, file.owner);
    archive_entry_set_gid(entry, file.owner);
    archive_entry_set_size(entry, (la_int64_t)file.content.size);

    bool added = archive_write_header(archive, entry) == ARCHIVE_OK &&
                 archive_write_data(archive, file.content.data, file.content.size) >= 0;

    archive_entry_free(entry);
    return added;
}

static bool add_files(struct archive *archive, enum upload_kind kind)
{
    const char *directory = kind == UPLOAD_TO_VOLUME ? "" : UPLOAD_DIRECTORY;
    const struct file top = {"", AE_IFDIR | 0555, GUEST_OWNER, SLICE("")};
    const struct file bin = {"bin", AE_IFDIR | 0555, GUEST_OWNER, SLICE("")};
    const struct file guest = {UPLOAD_GUEST, AE_IFREG | 0555, GUEST_OWNER, guest_binary()};
    const struct file hosts = {UPLOAD_HOSTS, AE_IFREG | 0644, kind == UPLOAD_TO_VOLUME ? GUEST_OWNER : 0,
                               SLICE(ISOLATED_HOSTS)};

    return add_file(archive, directory, top) && add_file(archive, directory, bin) &&
           add_file(archive, directory, guest) &&
           (kind == UPLOAD_TO_ROOT ||
            add_file(archive, kind == UPLOAD_TO_VOLUME ? directory : "/etc", hosts));
}

static la_ssize_t collect(struct archive *archive UNUSED, void *out, const void *bytes, size_t size)
{
    buf_append(out, (struct slice){bytes, size});
    return (la_ssize_t)size;
}

static bool begin(struct archive *archive, struct buf *out)
{
    return archive_write_set_format_ustar(archive) == ARCHIVE_OK &&
           archive_write_open(archive, out, NULL, collect, NULL) == ARCHIVE_OK;
}

/* Frees the archive, and empties `out` if anything has failed. */
static bool end(struct archive *archive, bool is_filled, struct buf *out, struct error *err)
{
    bool built = is_filled && archive_write_close(archive) == ARCHIVE_OK;

    if (!built)
        error_set(err, ERROR_SANDBOX, "cannot pack files for the engine: %s", archive_error_string(archive));
    archive_write_free(archive);
    if (!built)
        buf_free(out);
    return built;
}

const struct buf *upload_archive(struct uploads *uploads, enum upload_kind kind, struct error *err)
{
    struct buf *out = &uploads->archives[kind];

    if (out->size > 0)
        return out;

    struct archive *archive = archive_write_new();

    return end(archive, begin(archive, out) && add_files(archive, kind), out, err) ? out : NULL;
}

static bool pack_one(struct buf *out, struct file file, struct error *err)
{
    struct archive *archive = archive_write_new();

    return end(archive, begin(archive, out) && add_file(archive, "", file), out, err);
}

bool upload_pack_guest(struct buf *out, const char *name, struct error *err)
{
    return pack_one(out, (struct file){name, AE_IFREG | 0555, GUEST_OWNER, guest_binary()}, err);
}

bool upload_pack_dockerfile(struct buf *out, struct slice dockerfile, struct error *err)
{
    return pack_one(out, (struct file){"Dockerfile", AE_IFREG | 0644, 0, dockerfile}, err);
}

void uploads_free(struct uploads *uploads)
{
    for (size_t kind = 0; kind < UPLOAD_KINDS; kind++)
        buf_free(&uploads->archives[kind]);
}
