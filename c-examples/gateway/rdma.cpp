#include "rdma.h"

#include "objects.h"
#include <boost/asio/use_awaitable.hpp>

using boost::asio::use_awaitable;
using rcgate::check;
using rcgate::str;

namespace {

const rc_wire_extras EXTRAS{sizeof EXTRAS, RC_WIRE_MULTIPART, 0, 0};

// Returns the etag.
std::string store_put(const Store &store, const Target &target, rcgate::PutView view) {
    PutObject put(store, target);
    put.begin();
    put.append({reinterpret_cast<const char *>(view.data()), view.size()});
    std::string etag = put.commit();
    view.commit();
    return etag;
}

} // namespace

Rdma::Rdma(Disk &disk, const HttpServer &http, const std::string &device, uint32_t timeout_ms)
    : disk_(disk) {
    if (device == "none") {
        return;
    }
    auto config = rcgate::make<rcgate::ConfigHandle>(rc_config_create);
    if (!device.empty()) {
        check(rc_config_set(config.get(), "devices", device.c_str()));
    }
    device_ = rcgate::make<rcgate::DeviceHandle>(rc_device_create, config.get());

    rc_device_opts options;
    check(rc_device_opts_init(&options));
    // This gateway has one user, who may have it all.
    options.max_user_sessions = options.max_ready_slots = options.max_sessions;
    options.max_user_qps = options.max_qps;
    options.max_user_staging_bytes = options.max_staging_bytes;
    options.t_prep_ms = options.t_exec_ms = timeout_ms;
    server_ = rcgate::make<rcgate::ServerHandle>(rc_server_create, device_.get(), &options);
    for (const auto &executor : http.executors()) {
        queues_.emplace_back(executor);
    }
}

void Rdma::add_header(void *response, const char *name, const char *value) {
    static_cast<Response *>(response)->set(name, value);
}

bool Rdma::fall_back(Exchange &exchange, const WireHeaders &headers) {
    return rc_wire_write_fallback(str(exchange.request.method), str(exchange.request.target),
                                  headers.data(), headers.size(), add_header,
                                  &exchange.response) == RC_OK;
}

bool Rdma::decline(Exchange &exchange, const WireHeaders &headers, const std::string &reason) {
    if (fall_back(exchange, headers)) {
        return false;
    }
    check(rc_wire_write_decline(add_header, &exchange.response));
    exchange.response.refuse(Refusal(501, "NotImplemented", reason));
    return true;
}

Task<bool> Rdma::serve(Exchange &exchange, Signature &signature, rc_principal_id who) {
    Request &request = exchange.request;
    Response &response = exchange.response;
    WireHeaders headers;
    headers.reserve(request.headers().size());
    for (const Header &header : request.headers()) {
        headers.push_back({str(header.name), str(header.value)});
    }
    // rc_wire_route answers for these: it serves or declines whatever they offer.
    request.take_all("x-amz-rdma-");
    request.take_all("x-amz-rc-rdma-");
    try {
        int route;
        check(rc_wire_route(str(request.method), str(request.target), headers.data(),
                            headers.size(), &route));
        if (route == RC_WIRE_PLAIN) {
            co_return false;
        }
        if (!server_) {
            co_return decline(exchange, headers, "this gateway has no RDMA device");
        }
        switch (route) {
        case RC_WIRE_PREPARE: co_await prepare(exchange, headers, who); co_return true;
        case RC_WIRE_READY: co_await ready(exchange, headers, who); co_return true;
        case RC_WIRE_CANCEL: cancel(exchange, headers, who); co_return true;
        }
    } catch (const rcgate::Error &failure) {
        rc_wire_write_protocol(add_header, &response);
        throw Refusal(rc_wire_http_code(failure.status()), rc_wire_error_name(failure.status()),
                      failure.what());
    } catch (...) {
        rc_wire_write_protocol(add_header, &response);
        throw;
    }
    co_return co_await serve_token(exchange, signature, headers, who);
}

// Authorize here, and refuse all that can be refused: some clients miss a failed READY.
Task<> Rdma::prepare(Exchange &exchange, const WireHeaders &headers, rc_principal_id who) {
    rc_prepare_req req;
    check(rc_wire_read_prepare(headers.data(), headers.size(), who, &req));
    exchange.request.refuse_untaken();
    Target target = read_target(rcgate::view(req.target));

    rcgate::Session session;
    if (req.op == RC_OP_PUT) {
        co_await disk_.run([&] { disk_.store.check_put(target); });
        session = co_await open_session(exchange, req);
    } else {
        Object object = co_await disk_.open(target);
        if (req.offset + req.size > object.status.size) {
            throw Refusal(416, "InvalidRange", "the range ends past the end of the object");
        }
        session = co_await open_session(exchange, req);
        rcgate::Lease lease = session.borrow_staging();
        co_await disk_.read(object.file, req.offset, lease.data(), lease.size());
        lease.commit(object.status.etag());
    }
    rc_prepare_resp reply = session.commit();
    check(rc_wire_write_prepared(&reply, &EXTRAS, add_header, &exchange.response));
}

Task<rcgate::Session> Rdma::open_session(Exchange &exchange, const rc_prepare_req &req) {
    try {
        co_return co_await async_prepare(queues_[exchange.thread], server_.get(), req,
                                         use_awaitable);
    } catch (const rcgate::Error &failure) {
        uint64_t limit;
        if (failure.status() == RC_E_LIMIT &&
            rc_server_size_limit(server_.get(), req.principal, &limit) == RC_OK &&
            req.size > limit) {
            throw Refusal(413, "EntityTooLarge", failure.what());
        }
        throw;
    }
}

Task<> Rdma::ready(Exchange &exchange, const WireHeaders &headers, rc_principal_id who) {
    rc_ready_req req;
    rc_session_info_resp info;
    check(rc_wire_read_ready(headers.data(), headers.size(), who, &req));
    exchange.request.refuse_untaken();
    check(rc_session_info(server_.get(), req.session_id, who, &info));
    rcgate::Ready moved =
        co_await async_ready(queues_[exchange.thread], server_.get(), req, use_awaitable);

    rc_ready_resp final = moved.reply();
    rc_wire_extras extras = EXTRAS;
    // After BUSY the session waits for another READY, and FINAL is a 409.
    extras.has_checksum = !moved.is_busy();
    if (info.op == RC_OP_PUT) {
        co_await disk_.run([&] {
            extras.checksum = moved.checksum();
            Target target = read_target({info.target, info.target_len});
            std::string etag = store_put(disk_.store, target, moved.put_data());
            final.etag_len = etag.copy(final.etag, sizeof final.etag - 1);
        });
    } else if (final.bytes_transferred > Disk::SMALL) {
        co_await disk_.run([&] { extras.checksum = moved.checksum(); });
    } else if (!moved.is_busy()) {
        extras.checksum = moved.checksum();
    }
    check(rc_wire_write_final(&final, &extras, add_header, &exchange.response));
}

void Rdma::cancel(Exchange &exchange, const WireHeaders &headers, rc_principal_id who) {
    rc_str_in id;
    check(rc_wire_read_cancel(headers.data(), headers.size(), &id));
    exchange.request.refuse_untaken();
    check(rc_cancel(server_.get(), id, who));
    check(rc_wire_write_protocol(add_header, &exchange.response));
}

std::string Rdma::metrics() {
    std::string text(RC_METRICS_BYTES, '\0');
    size_t length = 0;
    if (server_) {
        check(rc_server_metrics(server_.get(), text.data(), text.size(), &length));
    }
    return text.substr(0, length);
}

uint32_t Rdma::drain(uint32_t timeout_ms) {
    uint32_t cancelled = 0;
    if (server_) {
        rc_server_drain(server_.get(), timeout_ms, &cancelled);
    }
    return cancelled;
}
