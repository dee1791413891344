// GETs an object on the software device, and prints the library's version.
#include <rcgate.hpp>

#include <cstdio>

using namespace rcgate;

int main() {
    const std::string object = "from C++";
    std::string received(object.size(), '\0');

    auto config = make<ConfigHandle>(rc_config_create);
    check(rc_config_set(config.get(), "devices", "soft"));
    auto device = make<DeviceHandle>(rc_device_create, config.get());
    rc_device_opts opts;
    check(rc_device_opts_init(&opts));
    auto server = make<ServerHandle>(rc_server_create, device.get(), &opts);
    auto region =
        make<RegionHandle>(rc_region_create, device.get(), received.data(), received.size(), 0);
    auto client = make<ClientHandle>(rc_client_create, device.get(), region.get());

    rc_prepare_req prepare;
    auto transfer = make<ClientTransferHandle>([&](rc_client_transfer **out) {
        return rc_client_begin(client.get(), RC_OP_GET, 0, received.size(), out, &prepare);
    });
    rc_prepare_resp prepared;
    check(rc_prepare(server.get(), &prepare, &prepared));
    rc_staging_lease lease;
    check(rc_borrow_staging(server.get(), str(prepared.session_id), &lease));
    std::copy(object.begin(), object.end(), lease.buf);
    check(rc_finish_staging(server.get(), lease, 1, object.size(), str("etag"), {}));
    check(rc_finish_prepare(server.get(), str(prepared.session_id), 1));

    rc_ready_req ready;
    rc_ready_resp final;
    check(rc_client_connect(transfer.get(), &prepared, &ready));
    check(rc_ready_transfer(server.get(), &ready, &final));
    check(rc_finish_final(server.get(), ready.session_id));
    check(rc_client_finish(transfer.get(), &final, nullptr, 30000));

    std::puts(rc_version());
    return received != object;
}
