/* Object URLs, as people type them. */
#pragma once
#include <rcgate.h>
#include <stdbool.h>

typedef struct {
    char origin[320];
    /* The key may be empty, or end in a slash. */
    rc_wire_target target;
} Url;

/* Whether the text starts with a scheme, such as http://. */
bool is_url(const char *text);
/* Reads http://HOST:PORT/bucket/key. In the key, %XX is decoded, and anything else but "?" stands
 * for itself. Returns NULL, or what is wrong. */
const char *read_url(const char *text, Url *url);
