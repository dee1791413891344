// A gateway and its clients in one process, and each interface's way to serve them.
#pragma once
#include <deque>
#include <rcgate.hpp>

// What every client asks for. A GET is copied into staging, and a PUT is left there.
struct Load {
    // An RC_TOKEN_* value, or 0 for sessions.
    uint32_t wire;
    uint8_t op;
    size_t size;
};

// It is a principal of its own, and exposes its buffer once.
class Client {
  public:
    Client(rc_device *device, const Load &load, uint32_t number);

    const rc_token_req &token_request() const { return token_request_; }

    // Its three steps in a session.
    rc_prepare_req begin();
    rc_ready_req connect(const rc_prepare_resp &reply);
    void finish(const rc_ready_resp &final);

    std::vector<uint8_t> &bytes() { return bytes_; }

  private:
    Load load_;
    rc_principal_id principal_{};
    std::vector<uint8_t> bytes_;
    rcgate::RegionHandle region_;
    rcgate::ClientHandle handle_;
    rcgate::ClientTransferHandle transfer_;
    rcgate::ClientTokenHandle token_;
    std::string token_text_;
    rc_token_req token_request_ = rcgate::sized<rc_token_req>();
};

struct Ends {
    Ends(const Load &load, size_t client_count);

    // The whole of a token's transfer, in `buffer`.
    rc_window fill_window(void *buffer) const;
    // Fails unless `requests` have all been done, and a GET's bytes have reached every client since
    // the last check.
    void check_served(uint64_t requests);

    Load load;
    std::vector<uint8_t> object;
    rcgate::DeviceHandle device, client_device;
    std::deque<Client> clients;
    rcgate::ServerHandle server;
};

// A session's steps after PREPARE and after READY, on the C++ owners.
rc_prepare_resp publish(Ends &, rcgate::Session);
rc_ready_resp finish_session(Ends &, rcgate::Ready);

// Each serves `count` requests of the first client, one after another.
void serve_from_c(Ends &, size_t count);
void serve_from_c_loop(Ends &, size_t count);
void serve_from_cpp(Ends &, size_t count);
// The same for every client at once, on one thread.
void serve_from_asio(Ends &, size_t count);
