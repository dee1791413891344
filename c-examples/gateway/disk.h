// Keeps whatever may wait for the disk off the network's threads.
#pragma once
#include "store.h"
#include <boost/asio/awaitable.hpp>
#include <boost/asio/thread_pool.hpp>

template <class Result = void> using Task = boost::asio::awaitable<Result>;

class Disk {
  public:
    // Work on this many bytes in memory takes about as long as a trip to another thread and back.
    static constexpr size_t SMALL = 1 << 20;

    explicit Disk(const Store &store) : store(store) {}

    // Runs `work` on another thread, and throws what it throws. Capture by reference only: GCC 12
    // destroys a lambda's copies twice in a co_await.
    Task<> run(std::function<void()> work);

    // These two stay on the calling thread if the answer is in memory.
    Task<Object> open(const Target &);
    Task<> read(const File &, uint64_t offset, void *to, size_t size);

    // Call it before the executors that awaited run() are destroyed.
    void stop() { threads_.join(); }

    const Store &store;

  private:
    boost::asio::thread_pool threads_{32};
};
