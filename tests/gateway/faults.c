/* Faults for the copier, chosen by variables:
 *
 *   BEFORE=TEXT RUN=COMMAND  runs the command before each request whose target holds the text
 *   SPOIL=HEADER             changes the last letter but one of that header in each reply
 *   BUSY=1                   answers the first READY with 409, and does not send it
 *   STRICT=1                 answers the first CompleteMultipartUpload with EntityTooSmall
 */
#include "../check.h"
#include "http.h"
#include <string.h>

bool __real_http_send(Http *, const char *method, const char *target, const void *, size_t);

bool __wrap_http_send(Http *http, const char *method, const char *target, const void *body,
                      size_t size) {
    const char *before = getenv("BEFORE"), *spoil = getenv("SPOIL");
    if (before && strstr(target, before)) {
        CHECK(system(getenv("RUN")) != -1);
    }
    static atomic_bool was_busy;
    if (getenv("BUSY") && strstr(target, "/ready") && !atomic_exchange(&was_busy, true)) {
        curl_slist_free_all(http->to_send);
        http->to_send = NULL;
        http->code = 409;
        return fail(http, "the server answered 409");
    }
    static bool was_strict;
    if (getenv("STRICT") && !strcmp(method, "POST") && strstr(target, "?uploadId") && !was_strict) {
        was_strict = true;
        return fail(http, "the server answered 400 EntityTooSmall: a part is under 5 MiB");
    }
    bool succeeded = __real_http_send(http, method, target, body, size);
    char *value = (char *)http_header(http, spoil ? spoil : "");
    if (*value) {
        char *letter = value + strlen(value) - 2;
        *letter = *letter == 'A' ? 'E' : 'A';
    }
    return succeeded;
}
