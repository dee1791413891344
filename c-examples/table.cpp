// A gateway that has its own verbs code, and takes only the bookkeeping from rcgate. Its handlers
// and its reaper run here on a supplied clock and make-believe verbs objects, so no device is used.
#include <rcgate.hpp>

#include <cstdio>
#include <cstdlib>
#include <set>

using namespace std::chrono_literals;

constexpr auto prepare_time = 100s, execute_time = 30s;

// Stands in for a QP or a CQ.
struct Queue {
    int refusals_left;
};

static bool destroy_queue(void *object) {
    auto *queue = static_cast<Queue *>(object);
    if (queue && queue->refusals_left-- > 0) return false;
    delete queue;
    return true;
}

class Gateway {
  public:
    explicit Gateway(const rc_table_opts &opts) : table_(opts) {}

    int prepare(std::string_view id, std::string_view owner, uint32_t cookie, int qp_refusals = 0) {
        auto session = rcgate::sized<rc_table_session>();
        session.op = RC_OP_GET;
        session.target = rcgate::str("/photos/cat.jpeg");
        session.size = 4096;
        session.owner = rcgate::str(owner);
        session.cookie = cookie;

        // With the slot taken now, retiring the QP's number later cannot fail.
        rc_table_transport &transport = session.transport;
        transport.ring_reservation = table_.ring().reserve();
        if (transport.ring_reservation == 0) return RC_E_LIMIT;
        transport.qpn = 17; // A driver hands a freed number out again at once.
        do transport.psn = ++last_psn_;
        while (table_.ring().contains(transport.qpn, transport.psn));
        transport.qp = new Queue{qp_refusals};
        transport.cq = new Queue{0};
        transport.staging = new char[session.size];
        rcgate::check(table_.insert(id, session));

        int status = table_.begin_publishing(id);
        // The response goes out here.
        if (status == RC_OK) status = table_.finish_publishing(id, prepare_time);
        leave(id);
        return status;
    }

    int ready(std::string_view id, std::string_view owner, uint32_t cookie) {
        // A quick client's READY can overtake the handler that is still answering its PREPARE.
        table_.await_not_publishing(id, table_.now() + 5000);
        if (int refusal = table_.claim_ready(id, owner, cookie, execute_time)) {
            if (refusal == RC_E_STALE) reap(id);
            return refusal;
        }
        // The bytes move here.
        int status = table_.begin_completing(id);
        // The last response goes out here.
        table_.to_reaping(id);
        leave(id);
        return status;
    }

    int cancel(std::string_view id, std::string_view owner) {
        bool owned = false;
        int status = table_.with_session(id, [&](auto &, const rc_table_session &session) {
            owned = rcgate::view(session.owner) == owner;
        });
        if (status != RC_OK) return status;
        if (!owned) return RC_E_SESSION;
        table_.to_reaping(id);
        reap(id);
        return RC_OK;
    }

    // One pass of the reaper. Returns the next deadline.
    uint64_t run_reaper() {
        for (const std::string &id : std::exchange(poisoned_, {})) reap(id);
        table_.ring().collect_expired();
        return table_.expire([&](std::string_view id) { reap(id); });
    }

    size_t sessions() const { return table_.size(); }
    size_t retired() { return table_.ring().counts().recorded; }

  private:
    void leave(std::string_view id) {
        table_.release_io(id);
        reap(id);
    }

    // Anyone may try. The table lets one through, once the session has ended and nobody uses it.
    void reap(std::string_view id) {
        rc_table_transport transport;
        if (table_.claim_destroy(id, &transport) != RC_OK) return;
        bool qp_gone = destroy_queue(transport.qp);
        if (qp_gone && transport.qp)
            rcgate::check(
                table_.ring().record(transport.ring_reservation, transport.qpn, transport.psn));
        bool cq_gone = qp_gone && destroy_queue(transport.cq);
        int erased = 0;
        rcgate::check(table_.commit_destroy(id, qp_gone, cq_gone, &erased));
        if (erased) {
            delete[] static_cast<char *>(transport.staging);
        } else {
            poisoned_.emplace(id); // The NIC can still reach the buffer, so it stays.
        }
    }

    rcgate::Table table_;
    // A gateway with threads guards these two; the table needs no such help.
    std::set<std::string> poisoned_;
    uint32_t last_psn_ = 0;
};

static void expect(const char *what, uint64_t got, uint64_t wanted) {
    std::printf("%-58s %s\n", what, got == wanted ? "ok" : "FAILED");
    if (got != wanted) std::exit(1);
}

int main() {
    uint64_t now = 0;
    auto opts = rcgate::sized<rc_table_opts>();
    opts.clock = [](void *ms) { return *static_cast<uint64_t *>(ms); };
    opts.clock_ctx = &now;
    Gateway gateway(opts);
    // A real id is 128 random bits.
    const std::string served(32, 'a'), cancelled(32, 'b'), forgotten(32, 'c'), stuck(32, 'd');

    expect("PREPARE publishes a session", gateway.prepare(served, "ann", 7), RC_OK);
    expect("another owner's READY is refused", gateway.ready(served, "bob", 7), RC_E_SESSION);
    expect("so is a wrong cookie", gateway.ready(served, "ann", 8), RC_E_SESSION);
    expect("the right READY transfers", gateway.ready(served, "ann", 7), RC_OK);
    expect("and its QP number is retired", gateway.retired(), 1);

    expect("PREPARE publishes another", gateway.prepare(cancelled, "ann", 7), RC_OK);
    expect("its owner cancels it", gateway.cancel(cancelled, "ann"), RC_OK);
    expect("so READY finds nothing", gateway.ready(cancelled, "ann", 7), RC_E_NO_SESSION);

    expect("a client prepares and goes away", gateway.prepare(forgotten, "ann", 7), RC_OK);
    now = gateway.run_reaper();
    expect("the reaper sleeps until its deadline", now, 100000);
    expect("then has nothing left to wait for", gateway.run_reaper(), RC_NEVER);
    expect("as the session is gone", gateway.sessions(), 0);

    expect("a session's QP will refuse one destroy", gateway.prepare(stuck, "ann", 7, 1), RC_OK);
    expect("it transfers", gateway.ready(stuck, "ann", 7), RC_OK);
    expect("and stays, poisoned, with its buffer", gateway.sessions(), 1);
    gateway.run_reaper();
    expect("until the reaper tries again", gateway.sessions(), 0);
}
