// AWS Signature Version 4, in the Authorization header, for one pair of keys.
#pragma once
#include "message.h"

struct Credentials {
    std::string access_key, secret_key;
};

class Signature {
  public:
    // Throws unless the request names `credentials`, is at most 15 minutes old, and lists all of its
    // x-amz-* headers as signed. It is not authenticated until one of the next two says so.
    Signature(const Credentials &credentials, Request &request);

    // False if only the body can tell, as with older curl, which signs its hash but does not send it.
    bool verify_head();
    void verify_body(std::string_view body);

    // Whether a header, named in lower case, is among the signed ones.
    bool covers(std::string_view name) const;
    // x-amz-content-sha256, or "".
    const std::string &payload_hash() const { return payload_hash_; }

    // Each link of an aws-chunked body is signed over its SHA-256 and the signature before it.
    void verify_chunk(std::string_view hash, std::string_view signature);
    void verify_trailer(std::string_view hash, std::string_view signature);

  private:
    bool signs(std::string_view kind, const std::string &text, std::string_view signature) const;
    bool signs_request(std::string_view payload_hash) const;
    void verify_link(std::string_view kind, const std::string &hashes, std::string_view signature);

    const Request &request_;
    std::string_view time_, scope_, signed_headers_;
    std::string key_, canonical_headers_, payload_hash_, latest_signature_;
};
