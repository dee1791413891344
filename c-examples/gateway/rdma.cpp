#include "rdma.h"

#include "refusal.h"

namespace {

const rc_wire_extras EXTRAS{sizeof EXTRAS, RC_WIRE_MULTIPART, 0, 0};

void check(int status) {
    if (status != RC_OK) {
        throw Refusal(rc_wire_http_code(status), rc_wire_error_name(status), rc_last_error());
    }
}

rc_str_in str(std::string_view text) { return {text.data(), uint32_t(text.size())}; }

void add_header(void *response, const char *name, const char *value) {
    static_cast<Response *>(response)->set_header(name, value);
}

} // namespace

Rdma::Rdma(const Store &store, const std::string &device, uint32_t timeout_ms) : store_(store) {
    if (device == "none") {
        return;
    }
    rc_device_opts options;
    check(rc_device_opts_init(&options));
    options.dev_name = device.c_str();
    // This gateway has one user, who may have it all.
    options.max_user_sessions = options.max_sessions;
    options.max_user_qps = options.max_qps;
    options.max_user_staging_bytes = options.max_staging_bytes;
    options.t_prep_ms = options.t_exec_ms = timeout_ms;
    rc_server *server;
    check(rc_server_init(&options, &server));
    server_.reset(server);
}

bool Rdma::serve(const Request &request, rc_principal_id who, Response &response) {
    Headers headers;
    for (const auto &[name, value] : request.headers) {
        headers.push_back({str(name), str(value)});
    }
    try {
        int route;
        check(rc_wire_route(str(request.method), str(request.target), headers.data(),
                            headers.size(), &route));
        if (route == RC_WIRE_PLAIN) {
            return false;
        }
        if (route == RC_WIRE_DECLINE &&
            rc_wire_write_fallback(str(request.method), str(request.target), headers.data(),
                                   headers.size(), add_header, &response) == RC_OK) {
            return false;
        }
        switch (server_ ? route : RC_WIRE_DECLINE) {
        case RC_WIRE_PREPARE: prepare(headers, who, response); break;
        case RC_WIRE_READY: ready(headers, who, response); break;
        case RC_WIRE_CANCEL: cancel(headers, who, response); break;
        default:
            response.status = 501;
            check(rc_wire_write_decline(add_header, &response));
        }
        return true;
    } catch (...) {
        rc_wire_write_protocol(add_header, &response);
        throw;
    }
}

void Rdma::prepare(const Headers &headers, rc_principal_id who, Response &response) {
    rc_prepare_req req;
    check(rc_wire_read_prepare(headers.data(), headers.size(), who, &req));

    // Authorize here, and refuse all that can be refused: some clients miss a failed READY.
    rc_wire_target target = read_target({req.target.ptr, req.target.len});
    std::optional<File> object;
    if (req.op == RC_OP_PUT) {
        store_.check_put(target);
    } else {
        object = store_.open(target);
    }
    if (object && req.offset + req.size > object->size()) {
        throw Refusal(416, "InvalidRange", "the range ends past the end of the object");
    }

    rc_prepare_resp resp;
    int status = rc_prepare(server_.get(), &req, &resp);
    uint64_t limit;
    if (status == RC_E_LIMIT && rc_server_size_limit(server_.get(), who, &limit) == RC_OK &&
        req.size > limit) {
        throw Refusal(413, "EntityTooLarge", rc_last_error());
    }
    check(status);
    rc_str_in id{resp.session_id, resp.session_len};
    try {
        if (object) {
            stage(id, *object, req.offset);
        }
        check(rc_finish_prepare(server_.get(), id, 1));
    } catch (...) {
        rc_finish_prepare(server_.get(), id, 0);
        throw;
    }
    check(rc_wire_write_prepared(&resp, &EXTRAS, add_header, &response));
}

void Rdma::stage(rc_str_in id, const File &object, uint64_t offset) {
    std::string etag = object.etag();
    rc_staging_lease lease;
    check(rc_borrow_staging(server_.get(), id, &lease));
    try {
        object.read(offset, lease.buf, lease.capacity);
    } catch (...) {
        rc_finish_staging(server_.get(), lease, 0, 0, {}, {});
        throw;
    }
    check(rc_finish_staging(server_.get(), lease, 1, lease.capacity, str(etag), {}));
}

void Rdma::ready(const Headers &headers, rc_principal_id who, Response &response) {
    rc_ready_req req;
    rc_session_info_resp session;
    rc_ready_resp final;
    rc_wire_extras extras = EXTRAS;
    check(rc_wire_read_ready(headers.data(), headers.size(), who, &req));
    check(rc_session_info(server_.get(), req.session_id, who, &session));
    check(rc_ready_transfer(server_.get(), &req, &final));

    // After BUSY the session waits for another READY, and FINAL is a 409.
    if (final.outcome == RC_READY_OK) {
        try {
            check(rc_session_checksum(server_.get(), req.session_id, &extras.checksum));
            extras.has_checksum = 1;
            if (session.op == RC_OP_PUT) {
                store_put(req.session_id, read_target({session.target, session.target_len}), final);
            } else {
                rc_finish_final(server_.get(), req.session_id);
            }
        } catch (...) {
            rc_finish_final(server_.get(), req.session_id);
            throw;
        }
    }
    check(rc_wire_write_final(&final, &extras, add_header, &response));
}

void Rdma::store_put(rc_str_in id, const rc_wire_target &target, rc_ready_resp &final) {
    rc_put_view view;
    check(rc_get_put_data(server_.get(), id, &view));
    try {
        std::string_view bytes(reinterpret_cast<const char *>(view.buf), view.len);
        std::string etag = store_.put(target, [&](File &file) { file.append(bytes); });
        final.etag_len = etag.copy(final.etag, sizeof final.etag - 1);
    } catch (...) {
        rc_finish_put(server_.get(), view, 0, {}, {});
        throw;
    }
    check(rc_finish_put(server_.get(), view, 1, {final.etag, final.etag_len}, {}));
}

void Rdma::cancel(const Headers &headers, rc_principal_id who, Response &response) {
    rc_str_in id;
    check(rc_wire_read_cancel(headers.data(), headers.size(), &id));
    check(rc_cancel(server_.get(), id, who));
    check(rc_wire_write_protocol(add_header, &response));
}

std::string Rdma::metrics() {
    std::string text(64 << 10, '\0');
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

rc_wire_target read_target(std::string_view text) {
    rc_wire_target target;
    if (rc_wire_read_target(str(text), &target) != RC_OK) {
        throw Refusal(400, "InvalidURI", rc_last_error());
    }
    return target;
}
