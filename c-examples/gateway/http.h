// cpp-httplib, made fit for signed requests.
#pragma once
#include <atomic>
#include <chrono>
#include <httplib.h>
#include <optional>
#include <string_view>

using httplib::Request;
using httplib::Response;

// A request's body, which is read only if the handler asks for it.
class Body {
  public:
    explicit Body(const httplib::ContentReader *reader) : reader_(reader) {}

    // Throws at the end if the body was cut short, or does not have the expected hash.
    void read(const std::function<void(std::string_view)> &take);
    // The whole of a body of up to 2 MiB. It can be read again.
    const std::string &text();

    // In hex, or empty if the body is not signed.
    std::string expected_sha256;

  private:
    const httplib::ContentReader *reader_;
    std::optional<std::string> text_;
};

// Passes every request to one handler, and turns what it throws into an S3 error document.
//
// cpp-httplib percent-decodes the value of every header. That breaks the signature over
// x-amz-rdma-target, and confuses the key "a%3Fb" with the key "a" and a query. So this class
// reads the sockets itself, and puts back the headers as they were sent.
class HttpServer : httplib::Server {
  public:
    using Handler = std::function<void(const Request &, Body &, Response &)>;

    explicit HttpServer(Handler handler);

    // Returns the port, which the system chooses if `port` is 0.
    int bind(const std::string &host, int port);
    // Serves until finish() is done.
    bool run() { return listen_after_bind(); }
    // Takes no more requests, and gives those under way `patience` to end.
    void finish(std::chrono::seconds patience);

  private:
    void answer(const Request &, const httplib::ContentReader *, Response &);
    bool process_and_close_socket(socket_t) override;

    Handler handler_;
    std::atomic<bool> finishing_{false};
    std::atomic<int> connections_{0};
};

void set_xml(Response &, const std::string &root, const std::string &elements);
