// S3 with the bytes in HTTP's bodies.
#pragma once
#include "http.h"
#include "sigv4.h"

// Throws unless the request is genuine. It reads the body only if the signature needs that.
Task<> authenticate(Exchange &, Signature &);
Task<> serve_plain(Disk &, Exchange &, Signature &);
