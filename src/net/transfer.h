/* What streams and HTTP requests share: one libcurl handle, driven by the loop. Private to src/net. */
#pragma once

#include "net/stream.h"

#include <curl/curl.h>

struct transfer;

/* Never called from inside libcurl, so it may end this transfer or any other. `err` is ERROR_UNAVAILABLE. */
typedef void transfer_callback(struct transfer *transfer, const struct error *err);

/* Embed it in its owner. */
struct transfer {
    struct net *net;
    CURL *curl; /* NULL once ended */
    transfer_callback *done;
    char *peer; /* for messages */
    char detail[CURL_ERROR_SIZE];
};

/* Starts on the next turn of the loop. Until then the owner may set more options on `curl`. */
void transfer_begin(struct transfer *transfer, struct net *net, const struct endpoint *endpoint,
                    const char *path, transfer_callback *done);

/* Closes the connection, unless it can serve another request. Harmless if the transfer has ended. */
void transfer_end(struct transfer *transfer);
