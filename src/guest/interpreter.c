#include "guest/interpreter.h"

#include "base/strlist.h"

#include <unistd.h>

/* Given the source itself, exec() would keep its syntax tree, for each forked child to free. */
#define RUN_BOOT "exec(compile(bundle.split(b'\\0')[0],'<string>','exec'))"

/* The assembler is told where to look for these. boot.py knows their order. */
#define EMBED(name) ".incbin \"python/" name ".py\"\n.byte 0\n"

/* clang-format off */
__asm__(".pushsection .rodata\n"
        "bundle_start:\n"
        EMBED("boot") EMBED("figures") EMBED("ending") EMBED("program") EMBED("parrot") EMBED("tool")
        EMBED("workspace") EMBED("orders") EMBED("resident") EMBED("call") EMBED("libraries")
        EMBED("parking") EMBED("rehearsal") EMBED("server")
        "bundle_end:\n"
        ".popsection");
/* clang-format on */

extern const char bundle_start[] __attribute__((visibility("hidden")));
extern const char bundle_end[] __attribute__((visibility("hidden")));

struct slice interpreter_bundle(void)
{
    return (struct slice){bundle_start, (size_t)(bundle_end - bundle_start)};
}

static const char *search_path(char **envp)
{
    for (; *envp; envp++)
        if (slice_starts_with(slice_of(*envp), SLICE("PATH=")))
            return *envp + strlen("PATH=");
    return "/usr/local/bin:/usr/bin:/bin";
}

/* Returns a string to free(), or NULL. */
static char *find_program(const char *path, const char *name)
{
    for (const char *end; *path; path = *end ? end + 1 : end) {
        end = strchrnul(path, ':');

        char *program = mem_format("%.*s/%s", (int)(end - path), path, name);

        if (*path == '/' && access(program, X_OK) == 0)
            return program;
        free(program);
    }
    return NULL;
}

bool interpreter_spawn(const struct command *command, char **rule_envp, pid_t *pid, struct error *err)
{
    AUTO_STRLIST struct strlist argv = {0};
    struct command whole = *command;
    const char *path = search_path(rule_envp);
    char *program = find_program(path, "python3");

    if (!program && !(program = find_program(path, "python")))
        return error_set(err, ERROR_IMAGE,
                         "there is no `python3` or `python` on the sandbox's PATH: give the rule an `image` "
                         "that has Python 3.8 or later");
    strlist_adopt(&argv, program);
    strlist_add(&argv, "-c");
    strlist_adopt(&argv,
                  mem_format("bundle=__import__('posix').read(3,%zu);" RUN_BOOT, interpreter_bundle().size));
    for (char **word = command->argv; word && *word; word++)
        strlist_add(&argv, *word);
    whole.argv = argv.items;
    return spawn(&whole, pid, err);
}
