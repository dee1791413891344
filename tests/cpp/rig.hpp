// A gateway and a client in one process, for the tests of the C++ headers.
#pragma once
#include "../check.h"
#include <array>
#include <cstring>
#include <rcgate.hpp>

using namespace rcgate;

constexpr size_t SIZE = 16;
constexpr char OBJECT[SIZE] = "sixteen bytes..";

inline DeviceHandle open_device(const char *name) {
    auto config = make<ConfigHandle>(rc_config_create);
    check(rc_config_set(config.get(), "devices", name));
    // About 2 s of retries, so that a crowded host does not look like a dead peer.
    check(rc_config_set(config.get(), "ack_timeout", "16"));
    return make<DeviceHandle>(rc_device_create, config.get());
}

inline ServerHandle open_server(rc_device *device) {
    rc_device_opts opts;
    check(rc_device_opts_init(&opts));
    return make<ServerHandle>(rc_server_create, device, &opts);
}

// One session, as its client knows it.
struct Flow {
    rc_ready_req connect(const rc_prepare_resp &reply) {
        rc_ready_req ready{};
        check(rc_client_connect(transfer.get(), &reply, &ready));
        return ready;
    }
    void finish(const rc_ready_resp &final) {
        check(rc_client_finish(transfer.get(), &final, nullptr, 30000));
    }

    ClientTransferHandle transfer;
    rc_prepare_req request{};
};

struct Rig {
    Flow begin(uint8_t op, size_t offset = 0) {
        Flow flow;
        flow.transfer = make<ClientTransferHandle>([&](rc_client_transfer **out) {
            return rc_client_begin(client.get(), op, offset, SIZE, out, &flow.request);
        });
        return flow;
    }

    rc_stats stats() const {
        auto stats = sized<rc_stats>();
        check(rc_server_stats(server, &stats));
        return stats;
    }

    uint64_t open_sessions() const {
        uint64_t open = 0;
        for (uint64_t count : stats().sessions) open += count;
        return open;
    }

    void expect_ended(uint64_t done, uint64_t cancelled) const {
        EXPECT(open_sessions(), 0);
        EXPECT(stats().staged_bytes, 0);
        EXPECT(stats().ended[RC_END_DONE], done);
        EXPECT(stats().ended[RC_END_CANCELLED], cancelled);
    }

    DeviceHandle device = open_device(server_device()), far_device = open_device(client_device());
    ServerHandle owned_server = open_server(device.get());
    rc_server *server = owned_server.get();
    std::array<char, 8 * SIZE> bytes{};
    RegionHandle region =
        make<RegionHandle>(rc_region_create, far_device.get(), bytes.data(), bytes.size(), 0);
    ClientHandle client = make<ClientHandle>(rc_client_create, far_device.get(), region.get());
};

inline rc_prepare_resp stage(Session session) {
    Lease lease = session.borrow_staging();
    memcpy(lease.data(), OBJECT, lease.size());
    lease.commit("etag");
    return session.commit();
}

inline void rethrow(std::exception_ptr failure) {
    if (failure) std::rethrow_exception(failure);
}

// The status of the Error that `action` throws, or RC_OK.
template <class Action> int status_of(Action action) {
    try {
        action();
        return RC_OK;
    } catch (const Error &failure) {
        CHECK(*failure.what());
        return failure.status();
    }
}
