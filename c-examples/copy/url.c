#include "url.h"

#include <ctype.h>
#include <curl/curl.h>
#include <string.h>

bool is_url(const char *text) {
    int end = 0;
    sscanf(text, " %*[A-Za-z0-9]://%n", &end);
    return end > 0;
}

static bool decode(const char *text, size_t length, char *field, size_t room) {
    /* To libcurl, a length of 0 means the whole string. */
    int decoded_length = 0;
    char *decoded = curl_easy_unescape(NULL, length ? text : "", (int)length, &decoded_length);
    bool fits = decoded && (size_t)decoded_length == strlen(decoded) && strlen(decoded) < room;
    if (fits) {
        strcpy(field, decoded);
    }
    curl_free(decoded);
    return fits;
}

const char *read_url(const char *text, Url *url) {
    *url = (Url){0};
    while (isspace((unsigned char)*text)) {
        text++;
    }
    const char *end = text + strlen(text);
    while (end > text && strchr("\r\n", end[-1])) {
        end--;
    }

    if (strncasecmp(text, "http://", 7) != 0 && strncasecmp(text, "https://", 8) != 0) {
        return "a URL must look like http://HOST:PORT/bucket/key";
    }
    if (strchr(text, '?')) {
        return "a URL can have no query; write a ? in a key as %3F";
    }
    const char *host = strstr(text, "//") + 2, *slash = strchr(host, '/');
    if (!slash || slash == host || slash + 1 == end || slash[1] == '/') {
        return "a URL needs a host and a bucket, as in http://HOST:PORT/bucket/key";
    }
    if ((size_t)(slash - text) >= sizeof url->origin) {
        return "the host's name is too long";
    }
    memcpy(url->origin, text, slash - text);

    const char *bucket = slash + 1, *bucket_end = strchr(bucket, '/');
    const char *key = bucket_end ? bucket_end + 1 : (bucket_end = end);
    /* A key may end in spaces, but a bucket's name does not. */
    while (key == end && bucket_end > bucket && isspace((unsigned char)bucket_end[-1])) {
        bucket_end--;
    }
    rc_wire_target *target = &url->target;
    if (!decode(bucket, bucket_end - bucket, target->bucket, sizeof target->bucket)) {
        return "a bucket's name is at most 255 bytes, and none of them is %00";
    }
    if (!decode(key, end - key, target->key, sizeof target->key)) {
        return "a key is at most 1024 bytes, and none of them is %00";
    }
    return NULL;
}
