// Streams one token transfer through a few buffers, so that the disk and the NIC work at once.
#pragma once
#include "disk.h"
#include <boost/asio/steady_timer.hpp>
#include <rcgate/asio.hpp>

class WindowStream {
  public:
    // Fills or empties a buffer that holds these bytes of the transfer. It is called in order.
    using DiskStep = std::function<Task<>(uint64_t offset, uint8_t *buffer, size_t size)>;

    // Every byte has moved if it returns. If it throws, none is moving any more.
    static Task<> run(rcgate::asio::Queue &, rc_server *, const rc_token_req &, const DiskStep &);

  private:
    // Each window costs several switches between threads, so a few large ones beat many small ones.
    static constexpr uint64_t WINDOW = 2 << 20, MAX_BUFFERS = 2;

    WindowStream(rcgate::asio::Queue &, rcgate::TokenTransfer, uint64_t size);

    Task<> write_to_client(const DiskStep &fill);
    Task<> read_from_client(const DiskStep &empty);
    Task<> borrow_buffers();
    rc_window window(uint64_t index) const;
    Task<> on_disk(const DiskStep &, uint64_t index) const;
    void start_next();
    Task<> await_ended(uint64_t count);

    rcgate::asio::Queue &queue_;
    rcgate::TokenTransfer transfer_;
    uint64_t size_, count_, started_ = 0, ended_ = 0;
    std::vector<uint8_t *> buffers_;
    std::exception_ptr failure_;
    // It never expires, and is cancelled whenever a window ends.
    boost::asio::steady_timer progress_;
};
