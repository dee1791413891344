#include "plain.h"

#include "objects.h"
#include "operations.h"
#include "payload.h"
#include "text.h"
#include <atomic>

namespace {

// Counts the bodies that are being read for clients that may turn out to be strangers.
class UnverifiedBody {
  public:
    UnverifiedBody() {
        if (++count_ > MAX_AT_ONCE) {
            count_--;
            throw Refusal(503, "SlowDown", "too many requests at once lack x-amz-content-sha256");
        }
    }
    UnverifiedBody(const UnverifiedBody &) = delete;
    ~UnverifiedBody() { count_--; }

  private:
    static constexpr int MAX_AT_ONCE = 64;
    static inline std::atomic<int> count_ = 0;
};

// The method and the names in the query, without the one that AWS's SDKs add for their own use.
std::string operation_of(const Request &request) {
    std::string names;
    for (const auto &[name, value] : request.query) {
        if (name != "x-id") {
            names.append(names.empty() ? "?" : "&").append(name);
        }
    }
    return (request.method == "HEAD" ? "GET" : request.method) + names;
}

Task<> get_over_http(Disk &disk, Exchange &exchange) {
    Target target = target_of(exchange.request);
    GetObject get(exchange.request);
    Object object = co_await disk.open(target);
    GetObject::Selection selection = get.select(object);
    GetObject::describe(object, selection, exchange.response);
    exchange.send_file(std::move(object.file), selection.offset, selection.size);
}

Task<> receive_object(Disk &disk, Exchange &exchange, Payload &payload, PutObject &put) {
    // A client that waits to be asked for its body hears a refusal first. For the others, beginning
    // with the first bytes saves a trip to another thread.
    bool has_begun = exchange.request.take("expect").has_value();
    if (has_begun) {
        co_await disk.run([&] { put.begin(); });
    }
    for (bool is_last = false; !is_last;) {
        std::string_view piece = co_await exchange.read_body();
        is_last = !exchange.has_more_body();
        co_await disk.run([&] {
            if (!std::exchange(has_begun, true)) {
                put.begin();
            }
            payload.decode(piece, [&](std::string_view bytes) { put.append(bytes); });
            if (is_last) {
                put.commit(payload.finish());
            }
        });
    }
    put.describe(exchange.response);
}

Task<> put_over_http(Disk &disk, Exchange &exchange, Signature &signature) {
    Payload payload(exchange.request, signature);
    PutObject put(disk.store, target_of(exchange.request), exchange.request);
    if (!exchange.declares_body()) {
        throw Refusal(411, "MissingContentLength", "a PUT needs Content-Length, even if it is 0");
    }
    std::exception_ptr failure;
    try {
        co_await receive_object(disk, exchange, payload, put);
        co_return;
    } catch (...) {
        failure = std::current_exception();
    }
    co_await disk.run([&] { put.abandon(); });
    std::rethrow_exception(failure);
}

// The body of a request that carries no object, checked against its signature and its MD5.
std::string verified_text(Request &request, Signature &signature, std::string_view body) {
    std::string text;
    Payload payload(request, signature);
    payload.decode(body, [&](std::string_view bytes) { text += bytes; });
    Checksums checksums;
    checksums.take_md5(request);
    checksums.update(text);
    checksums.verify(payload.finish());
    return text;
}

} // namespace

Task<> authenticate(Exchange &exchange, Signature &signature) {
    if (signature.verify_head()) {
        co_return;
    }
    std::string_view body;
    UnverifiedBody counted;
    try {
        body = co_await exchange.peek_body();
    } catch (const Refusal &) {
        throw Refusal(403, "SignatureDoesNotMatch",
                      "the signature is wrong, or a body this large needs x-amz-content-sha256");
    }
    signature.verify_body(body);
}

Task<> serve_plain(Disk &disk, Exchange &exchange, Signature &signature) {
    Request &request = exchange.request;
    Response &response = exchange.response;
    auto names = split_once(split_once(request.path, '/').second, '/');
    std::string bucket(names.first), operation = operation_of(request);
    bool has_key = !names.second.empty();
    if (has_key && (operation == "GET" || operation == "GET?versionId")) {
        co_return co_await get_over_http(disk, exchange);
    }
    if (has_key && (operation == "PUT" || operation == "PUT?partNumber&uploadId")) {
        co_return co_await put_over_http(disk, exchange, signature);
    }

    std::function<void(std::string_view body)> serve;
    if (!has_key && !bucket.empty()) {
        serve = [&](auto body) { serve_bucket(disk.store, bucket, request, body, response); };
    } else if (operation == "POST?uploads") {
        serve = [&](auto) { create_upload(disk.store, request, response); };
    } else if (operation == "POST?uploadId") {
        serve = [&](auto body) { complete_upload(disk.store, request, body, response); };
    } else if (operation == "DELETE?uploadId") {
        serve = [&](auto) { abort_upload(disk.store, request, response); };
    } else {
        throw Refusal(501, "NotImplemented", operation + " is not served by this example");
    }
    std::string_view body = co_await exchange.peek_body();
    co_await disk.run([&] { serve(verified_text(request, signature, body)); });
}
