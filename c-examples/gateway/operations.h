// The S3 operations that carry no object's bytes. Each may wait for the disk.
#pragma once
#include "store.h"

void create_upload(const Store &, Request &, Response &);
void complete_upload(const Store &, Request &, std::string_view body, Response &);
void abort_upload(const Store &, Request &, Response &);

// Create, head, locate or list.
void serve_bucket(const Store &, const std::string &bucket, Request &, std::string_view body,
                  Response &);
