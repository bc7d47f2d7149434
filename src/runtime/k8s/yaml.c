#include "runtime/k8s/yaml.h"

#include "base/json.h"

#include <yaml.h>

/* An alias can refer to what holds it, or multiply it. */
enum {
    MAX_DEPTH = 64,
    MAX_JSON_BYTES = 64 << 20,
};

static struct slice text_of(const yaml_node_t *scalar)
{
    return (struct slice){(const char *)scalar->data.scalar.value, scalar->data.scalar.length};
}

static void write_scalar(struct buf *out, const yaml_node_t *scalar)
{
    struct slice text = text_of(scalar);

    if (scalar->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
        (text.size == 0 || slice_equal(text, SLICE("null")) || slice_equal(text, SLICE("~"))))
        buf_append_text(out, "null");
    else
        json_quote(out, text);
}

static bool write_node(struct buf *out, yaml_document_t *document, int index, int depth)
{
    const yaml_node_t *node = yaml_document_get_node(document, index);
    bool ok = node && depth < MAX_DEPTH && out->size < MAX_JSON_BYTES;

    if (ok && node->type == YAML_SCALAR_NODE) {
        write_scalar(out, node);
    } else if (ok && node->type == YAML_SEQUENCE_NODE) {
        buf_append_byte(out, '[');
        for (const int *item = node->data.sequence.items.start; ok && item < node->data.sequence.items.top;
             item++) {
            json_comma(out);
            ok = write_node(out, document, *item, depth + 1);
        }
        buf_append_byte(out, ']');
    } else if (ok) {
        buf_append_byte(out, '{');
        for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
             ok && pair < node->data.mapping.pairs.top; pair++) {
            const yaml_node_t *key = yaml_document_get_node(document, pair->key);

            json_comma(out);
            json_quote(out, key->type == YAML_SCALAR_NODE ? text_of(key) : SLICE(""));
            buf_append_byte(out, ':');
            ok = write_node(out, document, pair->value, depth + 1);
        }
        buf_append_byte(out, '}');
    }
    return ok;
}

bool yaml_to_json(struct buf *out, struct slice text, struct error *err)
{
    CLEANUP(yaml_parser_delete) yaml_parser_t parser;
    CLEANUP(yaml_document_delete) yaml_document_t document = {0};

    if (!yaml_parser_initialize(&parser))
        abort(); /* out of memory */
    text = slice_without_bom(text);
    yaml_parser_set_input_string(&parser, (const unsigned char *)text.data, text.size);
    if (!yaml_parser_load(&parser, &document))
        return error_set(err, ERROR_INVALID, "line %zu is not YAML: %s", parser.problem_mark.line + 1,
                         parser.problem);
    return write_node(out, &document, 1, 0) ||
           error_set(err, ERROR_INVALID, "it is empty, or nested too deeply");
}
