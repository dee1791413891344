/* Signed requests on one connection, through libcurl. Each function that returns false has left
 * the cause in `error`. */
#pragma once
#include <curl/curl.h>
#include <rcgate.h>
#include <stdatomic.h>
#include <stdbool.h>

enum { MAX_HEADERS = 100 };

typedef struct {
    CURL *curl;
    const char *origin;
    struct curl_slist *to_send;
    bool out_of_memory;
    /* Set for a request whose loss would leave an upload on the server, for ever. */
    bool is_patient;

    /* The latest reply. Its header values end in NUL. */
    long code;
    rc_wire_header headers[MAX_HEADERS];
    size_t count;
    char text[4096];
    /* If set, the body of a success goes here and not to `text`. */
    uint8_t *into;
    size_t room, received;

    char error[1024];
} Http;

/* Set it, even from a signal handler, and no request waits for much more than a second, or ten
 * if it is patient. */
extern atomic_bool interrupted;

/* Takes the keys from the AWS_* variables. `origin` is "http://HOST:PORT", and is not copied. */
bool http_open(Http *http, const char *origin);
void http_close(Http *http);

/* Adds a header to the next request. It is an rc_wire_header_fn. */
void http_add_header(void *http, const char *name, const char *value);
/* Succeeds on a reply of 2xx. `code` is 0 if there was no reply. */
bool http_send(Http *http, const char *method, const char *target, const void *body, size_t size);
/* Sends later requests from this IP address, or with NULL from the one that the kernel chooses. */
void http_bind(Http *http, const char *address);
/* The IP address that the latest request was sent from, or "". */
const char *http_source(const Http *http);
/* A header of the reply, or "". */
const char *http_header(const Http *http, const char *name);
/* Copies the text of one of the reply's XML elements. Returns false, quietly, if there is none. */
bool http_element(const Http *http, const char *name, char *out, size_t room);

/* Sets `error`, and returns false. */
__attribute__((format(printf, 2, 3))) bool fail(Http *http, const char *format, ...);
/* Fails if the program has been interrupted. */
bool carry_on(Http *http);
/* Whether a status from rcgate is RC_OK. */
bool ok(Http *http, int status);
