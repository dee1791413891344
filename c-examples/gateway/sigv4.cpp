#include "sigv4.h"

#include "digest.h"
#include "text.h"
#include <algorithm>
#include <utility>

namespace {

const std::string ALGORITHM = "AWS4-HMAC-SHA256";
constexpr std::string_view HASH_OF_NOTHING =
    "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
constexpr time_t MAX_SKEW_SECONDS = 15 * 60;

struct Authorization {
    std::string_view credential, signed_headers, signature;
};

Authorization read_authorization(std::string_view header) {
    auto [algorithm, fields] = split_once(header, ' ');
    if (algorithm != ALGORITHM) {
        throw Refusal(403, "AccessDenied", "the request is not signed with " + ALGORITHM);
    }
    Authorization claim;
    for (std::string_view field : split(fields, ',')) {
        auto [name, value] = split_once(field, '=');
        if (trim(name) == "Credential") {
            claim.credential = trim(value);
        } else if (trim(name) == "SignedHeaders") {
            claim.signed_headers = trim(value);
        } else if (trim(name) == "Signature") {
            claim.signature = trim(value);
        }
    }
    return claim;
}

void check_time_and_scope(std::string_view time, std::string_view scope) {
    std::optional<time_t> signed_at = parse_time(time, "%Y%m%dT%H%M%SZ");
    if (!signed_at) {
        throw Refusal(403, "AccessDenied", "x-amz-date is missing or malformed");
    }
    if (std::abs(*signed_at - std::time(nullptr)) > MAX_SKEW_SECONDS) {
        throw Refusal(403, "RequestTimeTooSkewed", "x-amz-date is over 15 minutes from our clock");
    }
    std::vector<std::string_view> steps = split(scope, '/');
    if (steps.size() != 4 || steps[0] != time.substr(0, 8) || steps[2] != "s3" ||
        steps[3] != "aws4_request") {
        throw Refusal(403, "AccessDenied",
                      "the credential's scope is not DATE/REGION/s3/aws4_request");
    }
}

// It takes four HMACs and changes once a day, so each thread keeps the last one.
std::string signing_key(const std::string &secret, std::string_view scope) {
    thread_local std::string known_secret, known_scope, key;
    if (secret != known_secret || scope != known_scope) {
        key = "AWS4" + secret;
        for (std::string_view step : split(scope, '/')) {
            key = hmac_sha256(key, step);
        }
        known_secret = secret;
        known_scope = scope;
    }
    return key;
}

std::string canonical_headers(const Request &request, std::string_view signed_headers) {
    std::vector<std::string_view> names = split(signed_headers, ';');
    // A repeated name would let a short request fill a long text.
    std::vector<std::string_view> sorted = names;
    std::sort(sorted.begin(), sorted.end());
    if (std::adjacent_find(sorted.begin(), sorted.end()) != sorted.end()) {
        throw Refusal(403, "AccessDenied", "SignedHeaders names a header twice");
    }
    for (const Header &header : request.headers()) {
        bool matters = header.name == "host" || header.name.starts_with("x-amz-");
        if (matters && std::find(names.begin(), names.end(), header.name) == names.end()) {
            throw Refusal(403, "AccessDenied", "the header " + header.name + " is not signed");
        }
    }
    std::string lines;
    lines.reserve(1024);
    for (std::string_view name : names) {
        lines.append(name).append(":");
        const char *separator = "";
        for (const Header &header : request.headers()) {
            if (header.name == name) {
                lines.append(std::exchange(separator, ",")).append(header.value);
            }
        }
        lines += '\n';
    }
    auto both_spaces = [](char left, char right) { return left == ' ' && right == ' '; };
    lines.erase(std::unique(lines.begin(), lines.end(), both_spaces), lines.end());
    return lines.append("\n").append(signed_headers);
}

// The path and the query, a line each, as the specification has them.
std::string canonical_target(const Request &request) {
    std::multimap<std::string, std::string> sorted;
    for (const auto &[name, value] : request.query) {
        sorted.emplace(percent_encode(name), percent_encode(value));
    }
    std::string query;
    for (const auto &[name, value] : sorted) {
        query.append(query.empty() ? "" : "&").append(name).append("=").append(value);
    }
    return percent_encode(request.path, "/") + '\n' + query;
}

// The same as they were sent, which is how older curl signs them.
std::string verbatim_target(const Request &request) {
    auto [path, query] = split_once(request.target, '?');
    return std::string(path).append("\n").append(query);
}

Refusal wrong_signature() {
    return {403, "SignatureDoesNotMatch", "the signature is wrong; check the secret key"};
}

} // namespace

Signature::Signature(const Credentials &credentials, Request &request) : request_(request) {
    Authorization claim = read_authorization(request.take("authorization").value_or(""));
    auto [access_key, scope] = split_once(claim.credential, '/');
    if (access_key != credentials.access_key) {
        throw Refusal(403, "InvalidAccessKeyId", "the access key is not known");
    }
    time_ = request.take("x-amz-date").value_or("");
    scope_ = scope;
    check_time_and_scope(time_, scope_);
    key_ = signing_key(credentials.secret_key, scope_);
    signed_headers_ = claim.signed_headers;
    canonical_headers_ = canonical_headers(request, signed_headers_);
    payload_hash_ = request.take("x-amz-content-sha256").value_or("");
    latest_signature_ = claim.signature;
}

bool Signature::covers(std::string_view name) const {
    std::vector<std::string_view> names = split(signed_headers_, ';');
    return std::find(names.begin(), names.end(), name) != names.end();
}

bool Signature::signs(std::string_view kind, const std::string &text,
                      std::string_view signature) const {
    std::string lines = ALGORITHM;
    lines.append(kind).append("\n").append(time_).append("\n").append(scope_).append("\n");
    return secrets_match(hex(hmac_sha256(key_, lines + text)), signature);
}

bool Signature::signs_request(std::string_view payload_hash) const {
    auto signs_target = [&](const std::string &target) {
        std::string canonical = request_.method + '\n' + target + '\n' + canonical_headers_ + '\n';
        return signs("", hex(sha256(canonical.append(payload_hash))), latest_signature_);
    };
    return signs_target(verbatim_target(request_)) || signs_target(canonical_target(request_));
}

bool Signature::verify_head() {
    if (payload_hash_.empty()) {
        // For --upload-file, older curl signs the hash of nothing.
        return signs_request(HASH_OF_NOTHING) || signs_request("UNSIGNED-PAYLOAD");
    }
    if (!signs_request(payload_hash_)) {
        throw wrong_signature();
    }
    return true;
}

void Signature::verify_body(std::string_view body) {
    if (!signs_request(hex(sha256(body)))) {
        throw wrong_signature();
    }
}

void Signature::verify_link(std::string_view kind, const std::string &hashes,
                            std::string_view signature) {
    if (!signs(kind, latest_signature_ + '\n' + hashes, signature)) {
        throw Refusal(403, "SignatureDoesNotMatch", "the signature of part of the body is wrong");
    }
    latest_signature_ = signature;
}

void Signature::verify_chunk(std::string_view hash, std::string_view signature) {
    verify_link("-PAYLOAD", std::string(HASH_OF_NOTHING) + '\n' + hex(hash), signature);
}

void Signature::verify_trailer(std::string_view hash, std::string_view signature) {
    verify_link("-TRAILER", hex(hash), signature);
}
