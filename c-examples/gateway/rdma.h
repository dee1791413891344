// All of the gateway that moves bytes with rcgate: the part to copy into your own. rdma.cpp routes
// requests and serves sessions, and tokens.cpp serves memory tokens through windows.cpp.
#pragma once
#include "http.h"
#include "sigv4.h"
#include <rcgate/asio.hpp>

class Rdma {
  public:
    // `device` may be "" for the first RDMA device, or "none" to decline every RDMA request.
    // A client has `timeout_ms` to send READY, and as long again to move the data or a window.
    Rdma(Disk &, const HttpServer &, const std::string &device, uint32_t timeout_ms);

    // Answers a request that has been authenticated as `who`. Returns false if it is plain S3.
    Task<bool> serve(Exchange &, Signature &, rc_principal_id who);
    // In Prometheus's text format.
    std::string metrics();
    // Takes no more sessions, and waits for those that are open. Returns how many it cancelled.
    uint32_t drain(uint32_t timeout_ms);

  private:
    using WireHeaders = std::vector<rc_wire_header>;

    static void add_header(void *response, const char *name, const char *value);
    // Returns whether this client can be sent the object as the reply's body, and if so tells it.
    static bool fall_back(Exchange &, const WireHeaders &);
    // Returns false if the object is to be the reply's body.
    static bool decline(Exchange &, const WireHeaders &, const std::string &reason);

    Task<bool> serve_token(Exchange &, Signature &, const WireHeaders &, rc_principal_id who);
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
