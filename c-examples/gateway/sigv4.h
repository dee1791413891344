// AWS Signature Version 4, in the Authorization header, for one pair of keys.
#pragma once
#include "http.h"

struct Credentials {
    std::string access_key, secret_key;
};

// Throws unless the request is signed with `credentials`, within the last 15 minutes, and over all
// of its x-amz-* headers. Tells `body` which hash to expect.
void authenticate(const Credentials &credentials, const Request &request, Body &body);
