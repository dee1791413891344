// All of the gateway that moves bytes with rcgate: the part to copy into your own.
#pragma once
#include "http.h"
#include <rcgate/asio.hpp>

class Rdma {
  public:
    // `device` may be "" for the first RDMA device, or "none" to decline every RDMA request.
    // A client has `timeout_ms` to send READY, and as long again to move the data.
    Rdma(Disk &, const HttpServer &, const std::string &device, uint32_t timeout_ms);

    // Answers a request that has been authenticated as `who`. Returns false if it is plain S3.
    Task<bool> serve(Exchange &, rc_principal_id who);
    // In Prometheus's text format.
    std::string metrics();
    // Takes no more sessions, and waits for those that are open. Returns how many it cancelled.
    uint32_t drain(uint32_t timeout_ms);

  private:
    using WireHeaders = std::vector<rc_wire_header>;

    Task<> prepare(Exchange &, const WireHeaders &, rc_principal_id who);
    Task<rcgate::Session> open_session(Exchange &, const rc_prepare_req &);
    Task<> ready(Exchange &, const WireHeaders &, rc_principal_id who);
    void cancel(Exchange &, const WireHeaders &, rc_principal_id who);

    Disk &disk_;
    // Both are null with no device.
    rcgate::DeviceHandle device_;
    rcgate::ServerHandle server_;
    // One for each of the network's threads.
    std::vector<rcgate::asio::Queue> queues_;
};
