// An HTTP/1.1 server on Boost.Beast. A slow client costs a socket, and never a thread.
#pragma once
#include "disk.h"
#include <chrono>

// One request and its response. The body is read only if the handler asks for it.
class Exchange {
  public:
    // Whether the request says how long its body is, or sends it in chunks.
    virtual bool declares_body() const = 0;
    // The body's next bytes, up to 1 MiB. They last until the next call.
    virtual Task<std::string_view> read_body() = 0;
    virtual bool has_more_body() const = 0;
    // The whole of a body of up to 2 MiB. read_body() can still be called.
    virtual Task<std::string_view> peek_body() = 0;
    // Whether the client has closed its side of the connection.
    virtual bool has_hung_up() = 0;
    // Makes part of a file the response's body.
    virtual void send_file(File, uint64_t offset, uint64_t size) = 0;

    Request request{"", ""};
    Response response;
    // Which of the server's executors the handler runs on.
    size_t thread = 0;

  protected:
    ~Exchange() = default;
};

class HttpServer {
  public:
    // What it throws becomes an S3 error document.
    using Handler = std::function<Task<>(Exchange &)>;

    // A client has `timeout` for a request's head, and for each 16 KiB of a body.
    HttpServer(Disk &, std::chrono::seconds timeout);
    ~HttpServer();

    // One for each of the network's threads.
    std::vector<boost::asio::any_io_executor> executors() const;
    // Returns the port, which the system chooses if `port` is 0.
    int start(const std::string &host, int port, Handler);
    // Takes no more requests, and gives those under way the timeout to end.
    void stop();

  private:
    struct State;
    std::unique_ptr<State> state_;
};
