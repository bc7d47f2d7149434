#include "cli/mcp/catalog.h"

#include "base/json.h"

/* The assembler finds the file on the include path. */
__asm__(".pushsection .rodata\n"
        "mcp_tools:\n"
        ".incbin \"src/cli/mcp/tools.json\"\n"
        ".byte 0\n"
        ".popsection");

extern const char mcp_tools[] __attribute__((visibility("hidden")));

static struct json_entry all_tools(void)
{
    return json_entries((struct slice){mcp_tools, (size_t)(strrchr(mcp_tools, ']') + 1 - mcp_tools)});
}

static bool has_rule(const struct policy *policy, enum builtin tool)
{
    const struct envelope envelope = {.tool = (char *)builtin_traits(tool)->name};
    struct route route;
    struct error err;
    bool routed = policy_route(policy, &envelope, &route, &err);

    route_free(&route);
    return routed;
}

/* A file tool with no rule would run only once another tool has opened the session, so it is left out. */
static bool is_offered(const struct policy *policy, enum builtin tool)
{
    if (tool == BUILTIN_NONE || tool == BUILTIN_PING)
        return false;
    if (tool == BUILTIN_SESSION_CLOSE)
        return true;
    return has_rule(policy, builtin_traits(tool)->purpose == BUILTIN_FOR_SESSION ? BUILTIN_SHELL : tool);
}

static enum builtin tool_named(struct slice name)
{
    AUTO_FREE char *text = json_to_text(name);

    return builtin_named(text);
}

bool catalog_check(const struct policy *policy, struct error *err)
{
    for (struct json_entry entry = all_tools(); json_next(&entry);) {
        enum builtin tool = tool_named(json_get(entry.value, "name"));

        if (tool != BUILTIN_SESSION_CLOSE && is_offered(policy, tool))
            return true;
    }
    return error_set(err, ERROR_INVALID, "the policy runs no built-in tool: add a rule for `builtin`");
}

/* A message is one line. No string has a raw line break, so those and their indentation can go. */
static void append_unfolded(struct buf *out, struct slice json)
{
    bool in_margin = false;

    for (size_t i = 0; i < json.size; i++) {
        in_margin = slice_has(in_margin ? SLICE("\r\n ") : SLICE("\r\n"), json.data[i]);
        if (!in_margin)
            buf_append_byte(out, json.data[i]);
    }
}

void catalog_write(struct buf *out, const struct policy *policy)
{
    buf_append_byte(out, '[');
    for (struct json_entry entry = all_tools(); json_next(&entry);) {
        if (is_offered(policy, tool_named(json_get(entry.value, "name")))) {
            json_comma(out);
            append_unfolded(out, entry.value);
        }
    }
    buf_append_byte(out, ']');
}

bool catalog_find(const struct policy *policy, struct slice name, enum builtin *tool, struct error *err)
{
    *tool = tool_named(name);
    if (name.size == 0)
        return error_set(err, ERROR_INVALID, "the tool's `name` is missing");
    return is_offered(policy, *tool) ||
           error_set(err, ERROR_INVALID, "there is no tool %.*s: `tools/list` names them", SLICE_BRIEF(name));
}
