// A GET or a PUT that names the client's memory in a header, on either wire.
#include "objects.h"
#include "payload.h"
#include "rdma.h"
#include "text.h"
#include "windows.h"

namespace {

struct TokenCall {
    // A client that has given up may be using its buffer for something else.
    void require_client() {
        if (exchange.has_hung_up()) {
            throw rcgate::Error(RC_E_STALE, "the client closed its connection before the reply");
        }
    }

    Task<> get() {
        Target target = target_of(exchange.request);
        GetObject get(exchange.request);
        Object object = co_await disk.open(target);
        GetObject::Selection selection = get.select(object);
        if (selection.status != 304) {
            req.size = selection.size;
            WindowStream::DiskStep fill = [&](uint64_t offset, uint8_t *buffer, size_t size) -> Task<> {
                co_await disk.read(object.file, selection.offset + offset, buffer, size);
                require_client();
            };
            co_await WindowStream::run(queue, server, req, fill);
        }
        GetObject::describe(object, selection, exchange.response);
    }

    Task<> put(Signature &signature) {
        Payload payload(exchange.request, signature);
        PutObject put(disk.store, target_of(exchange.request), exchange.request);
        // An SDK may frame the empty body, and put the checksum in its trailer.
        payload.decode(co_await exchange.peek_body(), [](std::string_view) {});
        std::vector<Header> trailers = payload.finish();

        WindowStream::DiskStep append = [&](uint64_t, uint8_t *buffer, size_t size) -> Task<> {
            require_client();
            co_await disk.run([&] { put.append({reinterpret_cast<char *>(buffer), size}); });
        };
        std::exception_ptr failure;
        try {
            co_await disk.run([&] { put.begin(); });
            co_await WindowStream::run(queue, server, req, append);
            co_await disk.run([&] { put.commit(trailers); });
            co_return put.describe(exchange.response);
        } catch (...) {
            failure = std::current_exception();
        }
        co_await disk.run([&] { put.abandon(); });
        std::rethrow_exception(failure);
    }

    Exchange &exchange;
    Disk &disk;
    rcgate::asio::Queue &queue;
    rc_server *server;
    rc_token_req req = rcgate::sized<rc_token_req>();
};

} // namespace

Task<bool> Rdma::serve_token(Exchange &exchange, Signature &signature, const WireHeaders &headers,
                             rc_principal_id who) {
    Request &request = exchange.request;
    try {
        auto offer = rcgate::sized<rc_wire_offer>();
        rcgate::check(rc_wire_read_offer(rcgate::str(request.method), rcgate::str(request.target),
                                         headers.data(), headers.size(), &offer));
        if (!signature.covers(offer.header)) {
            throw Refusal(403, "AccessDenied",
                          "the header " + std::string(offer.header) + " is not signed");
        }
        if (split_once(split_once(request.path, '/').second, '/').second.empty()) {
            co_return decline(exchange, headers, "a token is served only for an object");
        }
        TokenCall call{exchange, disk_, queues_[exchange.thread], server_.get()};
        call.req.principal = who;
        call.req.op = offer.op;
        call.req.token = offer.token;
        call.req.http_peer = rcgate::str(request.peer);
        if (offer.op == RC_OP_GET) {
            co_await call.get();
        } else {
            call.req.size = offer.buffer_len;
            co_await call.put(signature);
        }
        if (exchange.response.status != 304) {
            rcgate::check(rc_wire_write_token_reply(offer.wire, exchange.response.status,
                                                    call.req.size, add_header, &exchange.response));
        }
        co_return true;
    } catch (const rcgate::Error &failure) {
        if (failure.status() == RC_E_DECLINED) {
            co_return decline(exchange, headers, failure.what());
        }
        if (failure.status() == RC_E_WIRE && fall_back(exchange, headers)) {
            co_return false;
        }
        throw Refusal(rc_wire_token_http_code(failure.status()),
                      rc_wire_token_error_name(failure.status()), failure.what());
    }
}
