// The plain S3 that a client needs to probe, to fall back, and to manage a multipart upload.
#pragma once
#include "http.h"
#include "store.h"

void serve_plain(const Store &, const Request &, Body &, Response &);
