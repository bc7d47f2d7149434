#include "config/recipe.h"

#include "base/encoding.h"
#include "base/json.h"

#include <ctype.h>

enum {
    TAG_DIGITS = 24
};

/* The assembler finds the file on the include path. */
__asm__(".pushsection .rodata\n"
        "recipe_script:\n"
        ".incbin \"src/config/recipe.sh\"\n"
        ".byte 0\n"
        ".popsection");

extern const char recipe_script[] __attribute__((visibility("hidden")));

static void add_word(struct buf *out, const char *word)
{
    json_comma(out);
    json_quote(out, slice_of(word));
}

static void add_words(struct buf *out, const struct strlist *words)
{
    for (size_t i = 0; i < words->count; i++)
        add_word(out, words->items[i]);
}

/* As a JSON array, in which neither the builder nor a shell expands anything. */
static void write_command(struct buf *out, const struct recipe *recipe)
{
    static const char *const managers[] = {
        [PACKAGE_MANAGER_AUTO] = "auto", [PACKAGE_MANAGER_PIP] = "pip", [PACKAGE_MANAGER_NPM] = "npm"};

    buf_append_text(out, "[\"/bin/sh\",\"-c\"");
    add_word(out, recipe_script);
    add_word(out, "toolq");
    add_word(out, managers[recipe->package_manager]);
    add_words(out, &recipe->system_packages);
    add_word(out, "--");
    add_words(out, &recipe->language_packages);
    buf_append_byte(out, ']');
}

char *recipe_image_name(const struct recipe *recipe)
{
    AUTO_BUF struct buf content = {0};
    char digest[DIGEST_TEXT_SIZE];

    buf_printf(&content, "%s\n", recipe->base_image);
    write_command(&content, recipe);
    digest_text(digest, buf_slice(&content));
    return mem_format(RECIPE_REPOSITORY ":%.*s", TAG_DIGITS, digest);
}

/* A Dockerfile has no way to write a control character, and no user's name holds one. */
static void write_user(struct buf *out, const char *user)
{
    buf_append_text(out, "USER \"");
    for (; *user; user++) {
        if (strchr("\"\\$", *user))
            buf_append_byte(out, '\\');
        if (!iscntrl((unsigned char)*user))
            buf_append_byte(out, *user);
    }
    buf_append_text(out, "\"\n");
}

/* The labels are the last step of the image, and of what a failed build leaves. That tells both from images
 * which only inherit the labels. */
void recipe_write_dockerfile(struct buf *out, const struct recipe *recipe, const char *base_id,
                             const char *base_user)
{
    AUTO_FREE char *name = recipe_image_name(recipe);
    AUTO_FREE char *labels = mem_format("LABEL " LABEL_IMAGE "=%s " LABEL_BASE_ID "=%s\n", name, base_id);

    buf_printf(out, "FROM %s\n", base_id);
    if (*base_user)
        buf_printf(out, "USER 0:0\n%s", labels);
    buf_append_text(out, "RUN ");
    write_command(out, recipe);
    buf_append_byte(out, '\n');
    if (*base_user)
        write_user(out, base_user);
    buf_append_text(out, labels);
}
