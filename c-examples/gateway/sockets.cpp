#include "sockets.h"

#include <sys/resource.h>
#include <sys/socket.h>

namespace {

constexpr rlim_t MAX_SOCKETS = 4096;

void shut_down(OpenSockets::Entry &entry) {
    shutdown(entry.fd, SHUT_RDWR);
    entry.deadline = OpenSockets::NEVER;
    entry.is_idle = false;
}

} // namespace

OpenSockets::OpenSockets() {
    rlimit files{1024, 1024};
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    // Each may have a file open too, and the disk's threads and the device need theirs.
    capacity_ = std::min(files.rlim_cur / 4, MAX_SOCKETS);
}

OpenSockets::Handle OpenSockets::add(int fd, Clock::time_point deadline) {
    std::lock_guard lock(mutex_);
    Handle added = entries_.emplace(entries_.end(), fd, deadline);
    if (entries_.size() > capacity_) {
        Entry *oldest = &*added;
        for (Entry &entry : entries_) {
            if (entry.is_idle && entry.deadline.load() < oldest->deadline.load()) {
                oldest = &entry;
            }
        }
        shut_down(*oldest);
    }
    return added;
}

void OpenSockets::remove(Handle entry) {
    std::lock_guard lock(mutex_);
    entries_.erase(entry);
    if (entries_.empty()) {
        emptied_.notify_all();
    }
}

void OpenSockets::end_overdue() {
    std::lock_guard lock(mutex_);
    Clock::time_point now = Clock::now();
    for (Entry &entry : entries_) {
        if (entry.deadline.load() < now) {
            shut_down(entry);
        }
    }
}

void OpenSockets::end_all(Clock::time_point deadline) {
    std::unique_lock lock(mutex_);
    is_stopping = true;
    for (Entry &entry : entries_) {
        if (entry.is_idle) {
            shut_down(entry);
        }
    }
    auto is_empty = [&] { return entries_.empty(); };
    emptied_.wait_until(lock, deadline, is_empty);
    for (Entry &entry : entries_) {
        shut_down(entry);
    }
    emptied_.wait(lock, is_empty);
}
