// A session table and a retired ring as C++ gateways usually write them: one mutex and a map keyed
// by the hex id, and a fixed array that is scanned.
#pragma once
#include <rcgate.h>

#include <array>
#include <condition_variable>
#include <map>
#include <mutex>
#include <string>

namespace baseline {

enum class State { Prepared, Publishing, Transferring, Completing, Reaping };

struct Session {
    State state = State::Prepared;
    uint8_t op = 0;
    std::string target, owner, authorization;
    uint64_t size = 0, offset = 0, client_deadline = RC_NEVER, send_deadline = RC_NEVER;
    uint32_t cookie = 0, io_count = 1;
    bool published = false, destroy_claimed = false, poisoned = false;
    rc_table_transport transport{};
    rc_table_endpoint client{};
};

class Table {
  public:
    bool insert(const std::string &id, Session session);
    bool begin_publishing(const std::string &id);
    bool finish_publishing(const std::string &id, uint64_t prepare_ms);
    bool begin_transferring(const std::string &id, uint64_t execute_ms);
    bool begin_completing(const std::string &id);
    bool to_reaping(const std::string &id);
    bool acquire_io(const std::string &id);
    bool release_io(const std::string &id);
    bool claim_destroy(const std::string &id);
    bool commit_destroy(const std::string &id, bool qp_gone, bool cq_gone);

  private:
    template <class Change> bool with(const std::string &id, Change change);
    bool step(Session &session, State from, State to);

    std::mutex mutex_;
    std::condition_variable changed_;
    std::map<std::string, Session> sessions_;
};

class Ring {
  public:
    static constexpr size_t slots = 4096;

    uint64_t reserve();
    bool contains(uint32_t qpn, uint32_t psn);
    bool record(uint64_t reservation, uint32_t qpn, uint32_t psn);

  private:
    struct Slot {
        enum { Free, Reserved, Recorded } use = Free;
        uint64_t reservation = 0, expires = 0;
        uint32_t qpn = 0, psn = 0;
    };

    std::mutex mutex_;
    uint64_t last_reservation_ = 0;
    std::array<Slot, slots> slots_;
};

} // namespace baseline
