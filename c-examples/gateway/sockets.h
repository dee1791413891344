// The server's open sockets and their deadlines. A socket is ended by shutting it down, which any
// thread may do, and which fails whatever its connection is waiting for.
#pragma once
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <list>
#include <mutex>

class OpenSockets {
  public:
    using Clock = std::chrono::steady_clock;
    static constexpr Clock::time_point NEVER = Clock::time_point::max();

    struct Entry {
        Entry(int fd, Clock::time_point deadline) : fd(fd), deadline(deadline) {}

        int fd;
        std::atomic<Clock::time_point> deadline;
        // It has not sent the whole head of a request, so to end it loses nothing.
        std::atomic<bool> is_idle = true;
    };
    using Handle = std::list<Entry>::iterator;

    // Raises the limit on open files as far as it goes, and keeps to a share of it.
    OpenSockets();

    // When there are too many, it ends the one that has been idle longest, or else the new one.
    Handle add(int fd, Clock::time_point deadline);
    // Call it before the socket is closed.
    void remove(Handle);
    void end_overdue();
    // Ends the idle ones now and the rest at `deadline`, and waits until all have been removed.
    void end_all(Clock::time_point deadline);

    std::atomic<bool> is_stopping = false;

  private:
    size_t capacity_;
    std::mutex mutex_;
    std::condition_variable emptied_;
    std::list<Entry> entries_;
};
