/* JSON-RPC 2.0, as a server speaks it: lines in, and answers out in any order. */
#pragma once

#include "cli/mcp/wire.h"

enum rpc_code {
    RPC_PARSE_ERROR = -32700,
    RPC_INVALID_REQUEST = -32600,
    RPC_METHOD_NOT_FOUND = -32601,
    RPC_INVALID_PARAMS = -32602,
};

/* A request, from its arrival until exactly one of rpc_answer(), rpc_refuse() and rpc_drop(). */
struct rpc_request;

/* `method` is a JSON string, and `params` an object or absent; both are valid during the call. `request` is
 * NULL for a notification. */
typedef void rpc_handler(void *context, struct rpc_request *request, struct slice method,
                         struct slice params);

/* Calls `handle` for each message of the line that is well formed, and refuses the others. */
void rpc_receive(struct wire *wire, const struct line *line, rpc_handler *handle, void *context);

bool rpc_has_id(const struct rpc_request *request, struct slice id);

void rpc_answer(struct rpc_request *request, struct slice result);

/* `data` is JSON, or absent. */
void rpc_refuse(struct rpc_request *request, int code, const char *message, struct slice data);

void rpc_drop(struct rpc_request *request);
