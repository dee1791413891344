// All of the gateway that talks to rcgate: the part to copy into your own.
#pragma once
#include "http.h"
#include "store.h"
#include <rcgate.h>

class Rdma {
  public:
    // `device` may be "" for the first RDMA device, or "none" to decline every RDMA request.
    // A client has `timeout_ms` to send READY, and as long again to move the data.
    Rdma(const Store &store, const std::string &device, uint32_t timeout_ms);

    // Answers a request that has been authenticated as `who`. Returns false if it is plain S3.
    bool serve(const Request &, rc_principal_id who, Response &);
    // In Prometheus's text format.
    std::string metrics();
    // Takes no more sessions, and waits for those that are open. Returns how many it cancelled.
    uint32_t drain(uint32_t timeout_ms);

  private:
    using Headers = std::vector<rc_wire_header>;

    void prepare(const Headers &, rc_principal_id who, Response &);
    void stage(rc_str_in id, const File &, uint64_t offset);
    void ready(const Headers &, rc_principal_id who, Response &);
    void store_put(rc_str_in id, const rc_wire_target &, rc_ready_resp &final);
    void cancel(const Headers &, rc_principal_id who, Response &);

    const Store &store_;
    std::unique_ptr<rc_server, decltype(&rc_server_destroy)> server_{nullptr, rc_server_destroy};
};

rc_wire_target read_target(std::string_view text);
