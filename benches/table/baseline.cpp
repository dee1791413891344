#include "baseline.h"

#include <chrono>

namespace baseline {

static uint64_t now_ms() {
    using namespace std::chrono;
    return duration_cast<milliseconds>(steady_clock::now().time_since_epoch()).count();
}

template <class Change> bool Table::with(const std::string &id, Change change) {
    std::lock_guard lock(mutex_);
    auto found = sessions_.find(id);
    return found != sessions_.end() && change(found->second);
}

bool Table::step(Session &session, State from, State to) {
    if (session.state != from) return false;
    session.state = to;
    changed_.notify_all();
    return true;
}

bool Table::insert(const std::string &id, Session session) {
    std::lock_guard lock(mutex_);
    return sessions_.try_emplace(id, std::move(session)).second;
}

bool Table::begin_publishing(const std::string &id) {
    return with(id, [&](Session &session) {
        if (!step(session, State::Prepared, State::Publishing)) return false;
        session.send_deadline = now_ms() + 5000;
        return true;
    });
}

bool Table::finish_publishing(const std::string &id, uint64_t prepare_ms) {
    return with(id, [&](Session &session) {
        if (!step(session, State::Publishing, State::Prepared)) return false;
        session.published = true;
        session.client_deadline = now_ms() + prepare_ms;
        session.send_deadline = RC_NEVER;
        return true;
    });
}

bool Table::begin_transferring(const std::string &id, uint64_t execute_ms) {
    return with(id, [&](Session &session) {
        uint64_t now = now_ms();
        bool late = now >= session.client_deadline;
        if (!step(session, State::Prepared, late ? State::Reaping : State::Transferring) || late)
            return false;
        session.client_deadline = now + execute_ms;
        return true;
    });
}

bool Table::begin_completing(const std::string &id) {
    return with(id, [&](Session &session) {
        if (!step(session, State::Transferring, State::Completing)) return false;
        session.send_deadline = now_ms() + 5000;
        return true;
    });
}

bool Table::to_reaping(const std::string &id) {
    return with(id, [&](Session &session) {
        return session.state != State::Reaping && step(session, session.state, State::Reaping);
    });
}

bool Table::acquire_io(const std::string &id) {
    return with(id, [](Session &session) { return ++session.io_count > 0; });
}

bool Table::release_io(const std::string &id) {
    return with(id, [](Session &session) { return session.io_count > 0 && session.io_count--; });
}

bool Table::claim_destroy(const std::string &id) {
    return with(id, [](Session &session) {
        if (session.state != State::Reaping || session.io_count > 0 || session.destroy_claimed)
            return false;
        return session.destroy_claimed = true;
    });
}

bool Table::commit_destroy(const std::string &id, bool qp_gone, bool cq_gone) {
    std::lock_guard lock(mutex_);
    auto found = sessions_.find(id);
    if (found == sessions_.end() || !found->second.destroy_claimed) return false;
    if (qp_gone && cq_gone) {
        sessions_.erase(found);
        changed_.notify_all();
    } else {
        found->second.destroy_claimed = false;
        found->second.poisoned = true;
    }
    return true;
}

uint64_t Ring::reserve() {
    std::lock_guard lock(mutex_);
    for (Slot &slot : slots_) {
        if (slot.use == Slot::Free) {
            slot.use = Slot::Reserved;
            return slot.reservation = ++last_reservation_;
        }
    }
    return 0;
}

bool Ring::contains(uint32_t qpn, uint32_t psn) {
    std::lock_guard lock(mutex_);
    uint64_t now = now_ms();
    for (const Slot &slot : slots_) {
        if (slot.use == Slot::Recorded && slot.qpn == qpn && slot.psn == psn && now < slot.expires)
            return true;
    }
    return false;
}

bool Ring::record(uint64_t reservation, uint32_t qpn, uint32_t psn) {
    std::lock_guard lock(mutex_);
    for (Slot &slot : slots_) {
        if (slot.use == Slot::Reserved && slot.reservation == reservation) {
            slot = {Slot::Recorded, reservation, now_ms() + 60000, qpn, psn};
            return true;
        }
    }
    return false;
}

} // namespace baseline
