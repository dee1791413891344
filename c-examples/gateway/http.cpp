#include "http.h"

#include "refusal.h"
#include "text.h"
#include <poll.h>

using namespace std::chrono_literals;

namespace {

constexpr size_t THREADS = 64;
constexpr size_t MAX_HEAD = 64 << 10;
constexpr size_t MAX_TEXT = 2 << 20;
constexpr auto TICK = 100ms;
constexpr auto IDLE = 5s;
constexpr timeval STALLED{30, 0};

// A socket that keeps a copy of each request's head, and counts the bytes of its body. Stream's
// methods vary between versions, so none is marked as an override.
class Connection final : public httplib::Stream {
  public:
    explicit Connection(socket_t socket) : socket_(socket), buffer_(64 << 10) {
        setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &STALLED, sizeof STALLED);
        setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &STALLED, sizeof STALLED);
    }

    // To close with input unread would reset the connection, and could lose our last reply.
    ~Connection() {
        shutdown(socket_, SHUT_WR);
        auto deadline = std::chrono::steady_clock::now() + 1s;
        while (std::chrono::steady_clock::now() < deadline && has_input() && fill()) {
            unread_ = {};
        }
        close(socket_);
    }

    bool await_request(const std::atomic<bool> &give_up) {
        head_.clear();
        body_bytes_.reset();
        for (auto waited = 0ms; waited < IDLE && !give_up; waited += TICK) {
            if (has_input()) {
                return true;
            }
        }
        return false;
    }

    void restore_headers(Request &request) {
        request.headers.clear();
        for (const std::string &line : split(head_.substr(head_.find('\n') + 1), '\n')) {
            size_t colon = line.find(':');
            if (colon == line.npos) {
                continue;
            }
            request.headers.emplace(line.substr(0, colon), trim(line.substr(colon + 1)));
        }
        body_bytes_ = 0;
    }

    bool has_read_body(const std::string &length) const {
        return body_bytes_ && std::to_string(*body_bytes_) == length;
    }

    ssize_t read(char *to, size_t size) {
        if (head_.size() > MAX_HEAD || (unread_.empty() && !fill())) {
            return -1;
        }
        size = unread_.copy(to, size);
        unread_.remove_prefix(size);
        if (body_bytes_) {
            *body_bytes_ += size;
        } else {
            head_.append(to, size);
        }
        return size;
    }

    ssize_t write(const char *from, size_t size) { return send(socket_, from, size, MSG_NOSIGNAL); }
    bool is_readable() const { return true; }
    bool is_writable() const { return true; }
    void get_remote_ip_and_port(std::string &, int &) const {}
    void get_local_ip_and_port(std::string &, int &) const {}
    socket_t socket() const { return socket_; }

  private:
    bool has_input() {
        pollfd input{socket_, POLLIN, 0};
        return !unread_.empty() || poll(&input, 1, TICK.count()) > 0;
    }

    bool fill() {
        ssize_t size = recv(socket_, buffer_.data(), buffer_.size(), 0);
        if (size > 0) {
            unread_ = std::string_view(buffer_.data(), size);
        }
        return size > 0;
    }

    socket_t socket_;
    std::vector<char> buffer_;
    std::string_view unread_;
    std::string head_;
    std::optional<uint64_t> body_bytes_;
};

std::string body_length(const Request &request) {
    if (request.has_header("Transfer-Encoding")) {
        return "unknown";
    }
    return request.has_header("Content-Length") ? request.get_header_value("Content-Length") : "0";
}

void refuse(Response &response, const Refusal &refusal) {
    response.status = refusal.code;
    set_xml(response, "Error",
            xml_element("Code", refusal.name) + xml_element("Message", refusal.what()));
}

} // namespace

void Body::read(const std::function<void(std::string_view)> &take) {
    Sha256 hash;
    auto receive = [&](const char *bytes, size_t size) {
        if (!expected_sha256.empty()) {
            hash.update({bytes, size});
        }
        take({bytes, size});
        return true;
    };
    if (text_) {
        receive(text_->data(), text_->size());
    } else if (reader_ && !(*reader_)(receive)) {
        throw Refusal(400, "IncompleteBody", "the body was cut short");
    }
    if (!expected_sha256.empty() && hex(hash.finish()) != expected_sha256) {
        throw Refusal(400, "XAmzContentSHA256Mismatch", "the body is not the one that was signed");
    }
}

const std::string &Body::text() {
    std::string text;
    read([&](std::string_view bytes) {
        if (text.append(bytes).size() > MAX_TEXT) {
            throw Refusal(400, "MaxMessageLengthExceeded", "the body is over 2 MiB");
        }
    });
    return text_.emplace(std::move(text));
}

HttpServer::HttpServer(Handler handler) : handler_(std::move(handler)) {
    new_task_queue = [] { return new httplib::ThreadPool(THREADS); };
    set_tcp_nodelay(true);
    set_keep_alive_max_count(INT_MAX);
    // The default, SO_REUSEPORT, would let a second gateway take half of our connections.
    set_socket_options([](socket_t socket) {
        int yes = 1;
        setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    });

    // Routing would wait for the body of a POST with no Content-Length, as control requests may be.
    set_pre_routing_handler([this](const Request &request, Response &response) {
        bool uploads = request.method == "PUT" || request.method == "POST";
        if (uploads && body_length(request) != "0") {
            return HandlerResponse::Unhandled;
        }
        answer(request, nullptr, response);
        return HandlerResponse::Handled;
    });
    auto with_body = [this](const Request &request, Response &response,
                            const httplib::ContentReader &reader) {
        answer(request, &reader, response);
    };
    Put(R"([\s\S]*)", with_body);
    Post(R"([\s\S]*)", with_body);
}

int HttpServer::bind(const std::string &host, int port) {
    int bound = port == 0 ? bind_to_any_port(host) : bind_to_port(host, port) ? port : -1;
    // The default backlog of 5 drops the connections of a parallel client.
    if (bound < 0 || ::listen(svr_sock_, SOMAXCONN) != 0) {
        throw std::runtime_error("cannot listen on " + host + ":" + std::to_string(port) +
                                 ": the port is in use, or the address is not this host's");
    }
    return bound;
}

void HttpServer::finish(std::chrono::seconds patience) {
    finishing_ = true;
    for (auto waited = 0ms; (connections_ > 0 || !is_running()) && waited < patience;
         waited += 5ms) {
        std::this_thread::sleep_for(5ms);
    }
    stop();
}

void HttpServer::answer(const Request &request, const httplib::ContentReader *reader,
                        Response &response) {
    try {
        // The reader would unpack these, and S3 stores them as they are.
        if (request.has_header("Content-Encoding") || request.is_multipart_form_data()) {
            throw Refusal(501, "NotImplemented", "encoded bodies and forms are not served");
        }
        Body body(reader);
        handler_(request, body, response);
    } catch (const Refusal &refusal) {
        refuse(response, refusal);
    } catch (const std::exception &fault) {
        refuse(response, Refusal(500, "InternalError", fault.what()));
    }
}

bool HttpServer::process_and_close_socket(socket_t socket) {
    Connection connection(socket);
    connections_++;
    std::string length;
    auto prepare = [&](Request &request) {
        connection.restore_headers(request);
        length = body_length(request);
        // cpp-httplib would apply them to error documents too, and without checking their bounds.
        request.ranges.clear();
    };
    for (bool closed = false; !closed && connection.await_request(finishing_);) {
#ifdef HTTPLIB_TAKES_ADDRESSES
        bool answered = process_request(connection, "", 0, "", 0, false, closed, prepare);
#else
        bool answered = process_request(connection, false, closed, prepare);
#endif
        // The rest of a refused body must not be read as a request.
        if (!answered || !connection.has_read_body(length)) {
            break;
        }
    }
    connections_--;
    return true;
}

void set_xml(Response &response, const std::string &root, const std::string &elements) {
    std::string document = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n";
    response.set_content(document + "<" + root + ">" + elements + "</" + root + ">\n",
                         "application/xml");
}
