#include "sigv4.h"

#include "refusal.h"
#include "text.h"
#include <algorithm>
#include <openssl/crypto.h>

namespace {

const std::string ALGORITHM = "AWS4-HMAC-SHA256";
const std::string UNSIGNED = "UNSIGNED-PAYLOAD";
constexpr double MAX_SKEW_SECONDS = 15 * 60;

struct Authorization {
    std::string access_key, scope, signed_headers, signature, time;
};

Authorization read_authorization(const Request &request) {
    std::string header = request.get_header_value("Authorization");
    if (header.rfind(ALGORITHM + " ", 0) != 0) {
        throw Refusal(403, "AccessDenied", "the request is not signed with " + ALGORITHM);
    }
    std::map<std::string, std::string> fields;
    for (const std::string &field : split(header.substr(ALGORITHM.size()), ',')) {
        size_t equals = field.find('=');
        fields[trim(field.substr(0, equals))] = trim(field.substr(equals + 1));
    }
    const std::string &credential = fields["Credential"];
    size_t slash = credential.find('/');
    return {credential.substr(0, slash), credential.substr(slash + 1), fields["SignedHeaders"],
            fields["Signature"], request.get_header_value("X-Amz-Date")};
}

void check_time_and_scope(const Authorization &claim) {
    tm time{};
    const char *end = strptime(claim.time.c_str(), "%Y%m%dT%H%M%SZ", &time);
    if (!end || *end) {
        throw Refusal(403, "AccessDenied", "x-amz-date is missing or malformed");
    }
    if (std::abs(difftime(timegm(&time), std::time(nullptr))) > MAX_SKEW_SECONDS) {
        throw Refusal(403, "RequestTimeTooSkewed", "x-amz-date is over 15 minutes from our clock");
    }
    std::vector<std::string> scope = split(claim.scope, '/');
    if (scope.size() != 4 || scope[0] != claim.time.substr(0, 8) || scope[2] != "s3" ||
        scope[3] != "aws4_request") {
        throw Refusal(403, "AccessDenied",
                      "the credential's scope is not DATE/REGION/s3/aws4_request");
    }
}

std::string canonical_headers(const Request &request, const std::vector<std::string> &names) {
    for (const auto &header : request.headers) {
        std::string name = lowercase(header.first);
        bool matters = name == "host" || name.rfind("x-amz-", 0) == 0;
        if (matters && std::find(names.begin(), names.end(), name) == names.end()) {
            throw Refusal(403, "AccessDenied", "the header " + name + " is not signed");
        }
    }
    std::string lines;
    for (const std::string &name : names) {
        lines += name + ":";
        auto [first, end] = request.headers.equal_range(name);
        for (auto header = first; header != end; ++header) {
            lines += (header == first ? "" : ",") + header->second;
        }
        lines += "\n";
    }
    auto both_spaces = [](char left, char right) { return left == ' ' && right == ' '; };
    lines.erase(std::unique(lines.begin(), lines.end(), both_spaces), lines.end());
    return lines;
}

std::string escape(std::string_view text, std::string_view also_kept = "") {
    std::string escaped;
    for (unsigned char byte : text) {
        char code[4];
        snprintf(code, sizeof code, "%%%02X", byte);
        bool kept = std::isalnum(byte) || std::string_view("-._~").find(byte) != text.npos ||
                    also_kept.find(byte) != text.npos;
        escaped += kept ? std::string(1, byte) : code;
    }
    return escaped;
}

// The path and the query, a line each, as the specification has them.
std::string canonical_target(const Request &request) {
    std::multimap<std::string, std::string> sorted;
    for (const auto &[name, value] : request.params) {
        sorted.emplace(escape(name), escape(value));
    }
    std::string query;
    for (const auto &[name, value] : sorted) {
        query += (query.empty() ? "" : "&") + name + "=" + value;
    }
    return escape(request.path, "/") + "\n" + query;
}

// The same as they were sent, which is how older curl signs them.
std::string verbatim_target(const Request &request) {
    std::vector<std::string> pieces = split(request.target, '?');
    return pieces[0] + "\n" + (pieces.size() > 1 ? pieces[1] : "");
}

// Nobody has been authenticated yet, so only a small body is read.
std::string hash_of(Body &body) {
    try {
        return hex(sha256(body.text()));
    } catch (const Refusal &) {
        throw Refusal(403, "SignatureDoesNotMatch",
                      "the signature is wrong, or a body this large needs x-amz-content-sha256");
    }
}

} // namespace

void authenticate(const Credentials &credentials, const Request &request, Body &body) {
    Authorization claim = read_authorization(request);
    if (claim.access_key != credentials.access_key) {
        throw Refusal(403, "InvalidAccessKeyId", "the access key is not known");
    }
    check_time_and_scope(claim);
    std::string headers = canonical_headers(request, split(claim.signed_headers, ';'));
    std::string key = "AWS4" + credentials.secret_key;
    for (const std::string &step : split(claim.scope, '/')) {
        key = hmac_sha256(key, step);
    }

    auto is_signed = [&](const std::string &target, const std::string &payload) {
        std::string canonical = request.method + "\n" + target + "\n" + headers + "\n" +
                                claim.signed_headers + "\n" + payload;
        std::string signature =
            hex(hmac_sha256(key, ALGORITHM + "\n" + claim.time + "\n" + claim.scope + "\n" +
                                     hex(sha256(canonical))));
        return claim.signature.size() == signature.size() &&
               CRYPTO_memcmp(claim.signature.data(), signature.data(), signature.size()) == 0;
    };
    auto is_signed_over = [&](const std::string &payload) {
        return is_signed(verbatim_target(request), payload) ||
               is_signed(canonical_target(request), payload);
    };

    // Older curl sends no hash. It signs that of --data, and that of nothing for --upload-file.
    std::string payload = request.get_header_value("X-Amz-Content-Sha256");
    bool genuine = payload.empty() ? is_signed_over(hex(sha256(""))) || is_signed_over(UNSIGNED) ||
                                         is_signed_over(hash_of(body))
                                   : is_signed_over(payload);
    if (!genuine) {
        throw Refusal(403, "SignatureDoesNotMatch", "the signature is wrong; check the secret key");
    }
    if (payload != UNSIGNED) {
        body.expected_sha256 = lowercase(payload);
    }
}
