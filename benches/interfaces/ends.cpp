#include "ends.h"

#include "../../tests/cpp/rig.hpp"

Client::Client(rc_device *device, const Load &load, uint32_t number)
    : load_(load), bytes_(load.size),
      region_(make<RegionHandle>(rc_region_create, device, bytes_.data(), load.size, 0)),
      handle_(make<ClientHandle>(rc_client_create, device, region_.get())) {
    memcpy(principal_.id, &number, sizeof number);
    if (!load.wire) {
        return;
    }
    token_ = make<ClientTokenHandle>(rc_client_expose, handle_.get(), load.wire, load.op, 0, load.size);
    auto keep = [](void *text, const char *, const char *value) {
        *static_cast<std::string *>(text) = value;
    };
    check(rc_client_token_write(token_.get(), keep, &token_text_));
    token_request_.principal = principal_;
    token_request_.op = load.op;
    token_request_.token = str(token_text_);
    token_request_.http_peer = str("127.0.0.1");
    token_request_.size = load.size;
}

rc_prepare_req Client::begin() {
    rc_prepare_req request;
    transfer_ = make<ClientTransferHandle>([&](rc_client_transfer **out) {
        return rc_client_begin(handle_.get(), load_.op, 0, load_.size, out, &request);
    });
    request.principal = principal_;
    return request;
}

rc_ready_req Client::connect(const rc_prepare_resp &reply) {
    rc_ready_req ready;
    check(rc_client_connect(transfer_.get(), &reply, &ready));
    ready.principal = principal_;
    return ready;
}

void Client::finish(const rc_ready_resp &final) {
    check(rc_client_finish(transfer_.get(), &final, nullptr, 30000));
    transfer_.reset();
}

Ends::Ends(const Load &load, size_t client_count)
    : load(load), object(load.size, 7), device(open_device(server_device())),
      client_device(open_device(::client_device())) {
    for (uint32_t number = 0; number < client_count; number++) {
        clients.emplace_back(client_device.get(), load, number);
    }
    rc_device_opts limits;
    check(rc_device_opts_init(&limits));
    limits.max_ready_slots = limits.max_sessions;
    server = make<ServerHandle>(rc_server_create, device.get(), &limits);
}

rc_window Ends::fill_window(void *buffer) const {
    if (load.op == RC_OP_GET) {
        memcpy(buffer, object.data(), load.size);
    }
    return window(0, load.size, buffer);
}

void Ends::check_served(uint64_t requests) {
    auto stats = sized<rc_stats>();
    check(rc_server_stats(server.get(), &stats));
    EXPECT(stats.ended[RC_END_DONE] + stats.tokens_done, requests);
    for (Client &client : clients) {
        CHECK(load.op == RC_OP_PUT || client.bytes() == object);
        std::ranges::fill(client.bytes(), 0);
    }
}
