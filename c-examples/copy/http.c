#include "http.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

/* FINAL, and the end of a large upload, send nothing until they are done. */
enum { CONNECT_SECONDS = 10, SILENT_SECONDS = 300 };

/* After an interruption, requests that tidy up still get this long. */
enum { GRACE_US = 500000, PATIENT_GRACE_US = 10000000 };

atomic_bool interrupted;

bool fail(Http *http, const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(http->error, sizeof http->error, format, values);
    va_end(values);
    /* Part of it may be the server's text, on its way to a terminal. */
    for (char *letter = http->error; *letter; letter++) {
        if (iscntrl((unsigned char)*letter)) {
            *letter = '?';
        }
    }
    return false;
}

bool ok(Http *http, int status) { return status == RC_OK || fail(http, "%s", rc_last_error()); }

bool carry_on(Http *http) { return !interrupted || fail(http, "interrupted"); }

/* libcurl calls it at least once a second. */
static int should_give_up(void *context, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
                          curl_off_t sent) {
    (void)to_get, (void)got, (void)to_send, (void)sent;
    const Http *http = context;
    curl_off_t taken_us = 0;
    curl_easy_getinfo(http->curl, CURLINFO_TOTAL_TIME_T, &taken_us);
    return interrupted && taken_us > (http->is_patient ? PATIENT_GRACE_US : GRACE_US);
}

static size_t take_body(char *bytes, size_t one, size_t size, void *context) {
    (void)one;
    Http *http = context;
    curl_easy_getinfo(http->curl, CURLINFO_RESPONSE_CODE, &http->code);
    if (http->into && http->code / 100 == 2) {
        if (size > http->room - http->received) {
            return 0;
        }
        memcpy(http->into + http->received, bytes, size);
        http->received += size;
    } else {
        size_t used = strlen(http->text);
        snprintf(http->text + used, sizeof http->text - used, "%.*s", (int)size, bytes);
    }
    return size;
}

/* A variable without the white space around it, or false if there is nothing else. */
static bool read_variable(const char *name, char value[256]) {
    const char *text = getenv(name);
    return text && sscanf(text, " %255[^\r\n\t ]", value) == 1;
}

bool http_open(Http *http, const char *origin) {
    char access_key[256], secret_key[256], region[256] = "us-east-1", scheme[300];
    if (!read_variable("AWS_ACCESS_KEY_ID", access_key) ||
        !read_variable("AWS_SECRET_ACCESS_KEY", secret_key)) {
        return fail(http, "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
    }
    read_variable("AWS_REGION", region);
    snprintf(scheme, sizeof scheme, "aws:amz:%s:s3", region);

    http->origin = origin;
    CURL *curl = http->curl = curl_easy_init();
    if (!curl) {
        return fail(http, "libcurl would not start");
    }
    curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, scheme);
    curl_easy_setopt(curl, CURLOPT_USERNAME, access_key);
    curl_easy_setopt(curl, CURLOPT_PASSWORD, secret_key);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, should_give_up);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, http);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 256L << 10);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)SILENT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, http);
    return true;
}

void http_close(Http *http) {
    curl_slist_free_all(http->to_send);
    curl_easy_cleanup(http->curl);
}

void http_add_header(void *context, const char *name, const char *value) {
    Http *http = context;
    char line[4096];
    snprintf(line, sizeof line, "%s: %s", name, value);
    struct curl_slist *longer = curl_slist_append(http->to_send, line);
    if (longer) {
        http->to_send = longer;
    } else {
        http->out_of_memory = true;
    }
}

static void collect_headers(Http *http) {
    struct curl_header *header = NULL;
    while (http->count < MAX_HEADERS &&
           (header = curl_easy_nextheader(http->curl, CURLH_HEADER, -1, header))) {
        http->headers[http->count++] = (rc_wire_header){{header->name, strlen(header->name)},
                                                        {header->value, strlen(header->value)}};
    }
}

static bool explain_refusal(Http *http) {
    char name[64], message[768];
    if (http_element(http, "Code", name, sizeof name) &&
        http_element(http, "Message", message, sizeof message)) {
        return fail(http, "the server answered %ld %s: %s", http->code, name, message);
    }
    return fail(http, "the server answered %ld", http->code);
}

static bool has_dot_segment(const char *target) {
    const char *end = strchrnul(target, '?');
    for (const char *at = target; (at = strstr(at, "/.")) && at < end; at++) {
        const char *after = at + (at[2] == '.' ? 3 : 2);
        if (after == end || *after == '/') {
            return true;
        }
    }
    return false;
}

static bool explain_failure(Http *http, CURLcode result, const char *target) {
    if (result == CURLE_BAD_FUNCTION_ARGUMENT && has_dot_segment(target)) {
        return fail(http, "no part of a key may be . or .., which this libcurl will not sign");
    }
    return carry_on(http) && fail(http, "%s: %s", http->origin, curl_easy_strerror(result));
}

bool http_send(Http *http, const char *method, const char *target, const void *body, size_t size) {
    CURL *curl = http->curl;
    char url[8192];
    snprintf(url, sizeof url, "%s%s", http->origin, target);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    /* A key may hold "..", which is not ours to resolve. From 8.14 libcurl signs no request that
     * has this option, so only such a key gets it. */
    curl_easy_setopt(curl, CURLOPT_PATH_AS_IS, (long)has_dot_segment(target));
    curl_easy_setopt(curl, CURLOPT_HTTPGET, 1L);
    curl_easy_setopt(curl, CURLOPT_NOBODY, (long)(strcmp(method, "HEAD") == 0));
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, method);
    if (body) {
        http_add_header(http, "Content-Type", "application/octet-stream");
        curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)size);
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body);
    }
    http_add_header(http, "x-amz-content-sha256", "UNSIGNED-PAYLOAD");
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, http->to_send);

    http->count = http->received = http->text[0] = 0;
    CURLcode result = http->out_of_memory ? CURLE_OUT_OF_MEMORY : curl_easy_perform(curl);
    curl_slist_free_all(http->to_send);
    http->to_send = NULL;
    http->into = NULL;
    if (result != CURLE_OK) {
        http->code = 0;
        return explain_failure(http, result, target);
    }
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &http->code);
    collect_headers(http);
    /* S3 can fail to complete an upload after it has said 200. */
    return (http->code / 100 == 2 && !strstr(http->text, "<Error>")) || explain_refusal(http);
}

void http_bind(Http *http, const char *address) {
    char host[64];
    snprintf(host, sizeof host, "host!%s", address ? address : "");
    curl_easy_setopt(http->curl, CURLOPT_INTERFACE, address ? host : NULL);
}

const char *http_source(const Http *http) {
    char *address = NULL;
    curl_easy_getinfo(http->curl, CURLINFO_LOCAL_IP, &address);
    return address ? address : "";
}

const char *http_header(const Http *http, const char *name) {
    for (size_t at = 0; at < http->count; at++) {
        if (strcasecmp(http->headers[at].name.ptr, name) == 0) {
            return http->headers[at].value.ptr;
        }
    }
    return "";
}

bool http_element(const Http *http, const char *name, char *out, size_t room) {
    char tag[64];
    int tag_length = snprintf(tag, sizeof tag, "<%s>", name);
    const char *start = strstr(http->text, tag);
    if (!start) {
        return false;
    }
    start += tag_length;
    snprintf(out, room, "%.*s", (int)strcspn(start, "<"), start);
    return true;
}
