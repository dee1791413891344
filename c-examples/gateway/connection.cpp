#include "connection.h"

#include "text.h"
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/buffer_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <poll.h>
#include <sys/sendfile.h>

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;

namespace {

constexpr size_t MAX_HEAD = 32 << 10, MAX_HEADERS = 256, MAX_TEXT = 2 << 20, MAX_PIECE = 1 << 20;
constexpr size_t HEAD_READ = 4 << 10, BODY_READ = 256 << 10, MIN_PROGRESS = 16 << 10;
// A file of up to this size is sent with the reply's head, and a larger one by sendfile.
constexpr size_t MAX_COPIED = 64 << 10;

// The client has gone or has run out of time, so there is nobody to answer.
struct Disconnected {};

std::string_view standard(boost::beast::string_view text) { return {text.data(), text.size()}; }

std::string address_of(const tcp::socket &socket) {
    error_code gone;
    asio::ip::address address = socket.remote_endpoint(gone).address();
    if (address.is_v6() && address.to_v6().is_v4_mapped()) {
        address = make_address_v4(asio::ip::v4_mapped, address.to_v6());
    }
    return address.to_string();
}

class Connection final : public Exchange {
  public:
    Connection(HttpContext &context, tcp::socket socket)
        : context_(context), socket_(std::move(socket)), peer_(address_of(socket_)),
          entry_(context.sockets.add(socket_.native_handle(), next_deadline())) {
        socket_.set_option(tcp::no_delay(true), error_);
        socket_.native_non_blocking(true, error_);
    }
    ~Connection() { context_.sockets.remove(entry_); }

    Task<> run();

    bool declares_body() const override { return parser_->content_length() || parser_->chunked(); }
    bool has_more_body() const override { return peeked_ || !parser_->is_done(); }
    Task<std::string_view> read_body() override;
    Task<std::string_view> peek_body() override;
    bool has_hung_up() override {
        pollfd watched{socket_.native_handle(), POLLRDHUP, 0};
        return poll(&watched, 1, 0) > 0;
    }
    void send_file(File file, uint64_t offset, uint64_t size) override {
        file_ = std::move(file);
        file_offset_ = offset;
        file_size_ = size;
    }

  private:
    OpenSockets::Clock::time_point next_deadline() const {
        return OpenSockets::Clock::now() + context_.timeout;
    }
    auto noting_error() { return asio::redirect_error(asio::use_awaitable, error_); }

    Task<> receive(size_t size);
    Task<> send(std::string_view bytes, int flags = 0);
    bool parse(size_t max_pending);
    Task<> read_head();
    void take_head();
    Task<std::string_view> read_piece(size_t max_size);
    Task<> answer();
    Task<> send_response(bool keep_alive);
    Task<> stream_file();
    Task<> discard_input();

    HttpContext &context_;
    tcp::socket socket_;
    std::string peer_;
    OpenSockets::Handle entry_;
    error_code error_;

    boost::beast::flat_buffer input_;
    std::optional<http::request_parser<http::buffer_body>> parser_;
    bool owes_continue_ = false, is_malformed_ = false;
    std::string piece_;
    // Whether `piece_` is the whole body, and has yet to be read.
    bool peeked_ = false;

    std::string output_;
    File file_;
    uint64_t file_offset_ = 0, file_size_ = 0;
};

Task<> Connection::receive(size_t size) {
    size_t received = co_await socket_.async_read_some(input_.prepare(size), noting_error());
    if (error_) {
        throw Disconnected();
    }
    input_.commit(received);
}

Task<> Connection::send(std::string_view bytes, int flags) {
    while (!bytes.empty()) {
        ssize_t sent = ::send(socket_.native_handle(), bytes.data(), bytes.size(), flags);
        if (sent >= 0) {
            bytes.remove_prefix(sent);
        } else if (errno == EAGAIN) {
            entry_->deadline = next_deadline();
            co_await socket_.async_wait(socket_.wait_write, noting_error());
            entry_->deadline = OpenSockets::NEVER;
        } else {
            throw Disconnected();
        }
    }
}

// Returns false if the parser needs more input. It holds a line back until the line ends, so
// `max_pending` is what bounds an endless one.
bool Connection::parse(size_t max_pending) {
    if (input_.size() == 0) {
        return false;
    }
    input_.consume(parser_->put(input_.data(), error_));
    if (!error_ || error_ == http::error::need_buffer) {
        return true;
    }
    if (error_ == http::error::need_more && input_.size() <= max_pending) {
        return false;
    }
    is_malformed_ = true;
    if (error_ == http::error::need_more || error_ == http::error::header_limit) {
        throw Refusal(400, "RequestHeaderSectionTooLarge",
                      "the request's head, or a line between its chunks, is over 32 KiB");
    }
    throw Refusal(400, "BadRequest", "the request is not valid HTTP: " + error_.message());
}

Task<> Connection::read_head() {
    parser_.emplace();
    parser_->header_limit(MAX_HEAD);
    parser_->body_limit(UINT64_MAX);
    entry_->deadline = next_deadline();
    entry_->is_idle = true;
    if (context_.sockets.is_stopping) {
        throw Disconnected();
    }
    for (bool has_begun = input_.size() > 0; !parser_->is_header_done();) {
        if (parse(MAX_HEAD)) {
            continue;
        }
        co_await receive(HEAD_READ);
        if (!std::exchange(has_begun, true)) {
            entry_->deadline = next_deadline();
        }
    }
    entry_->is_idle = false;
    entry_->deadline = OpenSockets::NEVER;
}

void Connection::take_head() {
    const auto &head = parser_->get();
    request = Request(standard(head.method_string()), standard(head.target()));
    request.peer = peer_;
    for (const auto &field : head) {
        request.add_header(standard(field.name_string()), standard(field.value()));
    }
    // Until these have passed, where the next request starts is not known.
    is_malformed_ = true;
    if (request.headers().size() > MAX_HEADERS) {
        throw Refusal(400, "RequestHeaderSectionTooLarge", "there are over 256 headers");
    }
    if (auto coding = request.take("transfer-encoding"); coding && lowercase(*coding) != "chunked") {
        throw Refusal(501, "NotImplemented", "Transfer-Encoding can only be chunked");
    }
    auto expectation = request.take("expect");
    if (expectation && lowercase(*expectation) != "100-continue") {
        throw Refusal(417, "ExpectationFailed", "Expect can only be 100-continue");
    }
    owes_continue_ = expectation && head.version() >= 11;
    is_malformed_ = false;
}

Task<std::string_view> Connection::read_piece(size_t max_size) {
    if (std::exchange(owes_continue_, false)) {
        co_await send("HTTP/1.1 100 Continue\r\n\r\n");
    }
    if (parser_->is_done()) {
        co_return "";
    }
    piece_.resize(std::min<uint64_t>(parser_->content_length_remaining().value_or(max_size),
                                     max_size));
    auto &room = parser_->get().body();
    room.data = piece_.data();
    room.size = piece_.size();
    entry_->deadline = next_deadline();
    for (size_t room_at_deadline = room.size; room.size > 0 && !parser_->is_done();) {
        if (parse(MAX_HEAD)) {
            continue;
        }
        if (room_at_deadline - room.size >= MIN_PROGRESS) {
            room_at_deadline = room.size;
            entry_->deadline = next_deadline();
        }
        co_await receive(std::clamp(room.size, HEAD_READ, BODY_READ));
    }
    entry_->deadline = OpenSockets::NEVER;
    const auto &fields = parser_->get();
    if (size_t(std::distance(fields.begin(), fields.end())) > request.headers().size()) {
        throw Refusal(501, "NotImplemented", "trailers are served only in an aws-chunked body");
    }
    piece_.resize(piece_.size() - room.size);
    co_return piece_;
}

Task<std::string_view> Connection::read_body() {
    if (std::exchange(peeked_, false)) {
        co_return piece_;
    }
    co_return co_await read_piece(MAX_PIECE);
}

Task<std::string_view> Connection::peek_body() {
    if (peeked_) {
        co_return piece_;
    }
    // It grows as bytes come, since the client may not have been authenticated.
    std::string text;
    while (!parser_->is_done()) {
        if (text.size() + parser_->content_length_remaining().value_or(0) > MAX_TEXT) {
            throw Refusal(400, "MaxMessageLengthExceeded", "the body is over 2 MiB");
        }
        text += co_await read_piece(MIN_PROGRESS);
    }
    piece_ = std::move(text);
    peeked_ = true;
    co_return piece_;
}

Task<> Connection::answer() {
    try {
        co_await read_head();
        take_head();
        co_await context_.handler(*this);
        if (file_ && file_size_ <= MAX_COPIED && request.method != "HEAD") {
            File file = std::move(file_);
            Response described = std::exchange(response, {});
            described.body.resize(file_size_);
            co_await context_.disk.read(file, file_offset_, described.body.data(), file_size_);
            response = std::move(described);
        }
    } catch (const Refusal &refusal) {
        response.refuse(refusal);
    } catch (const std::exception &fault) {
        response.refuse(Refusal(500, "InternalError", fault.what()));
    }
}

Task<> Connection::send_response(bool keep_alive) {
    // botocore misreads the next reply if one that it expected to be 100 was not.
    output_ = owes_continue_ && keep_alive ? "HTTP/1.1 100 Continue\r\n\r\n" : "";
    output_.append("HTTP/1.1 ").append(std::to_string(response.status)).append(" ");
    output_.append(standard(http::obsolete_reason(http::status(response.status)))).append("\r\n");
    response.set("Date", format_time(time(nullptr), HTTP_DATE));
    if (response.status != 204 && response.status != 304) {
        response.set("Content-Length", std::to_string(file_ ? file_size_ : response.body.size()));
    }
    if (!keep_alive || parser_->get().version() < 11) {
        response.set("Connection", keep_alive ? "keep-alive" : "close");
    }
    output_.append(response.headers).append("\r\n");
    if (request.method == "HEAD") {
        co_await send(output_);
    } else if (file_) {
        co_await send(output_, MSG_MORE);
        co_await stream_file();
    } else {
        co_await send(output_.append(response.body));
    }
}

// sendfile may wait for the disk, and never for this socket.
Task<> Connection::stream_file() {
    off_t offset = file_offset_, end = file_offset_ + file_size_;
    while (true) {
        bool is_full = false;
        co_await context_.disk.run([&] {
            ssize_t sent = 1;
            while (offset < end && sent > 0) {
                sent = sendfile(socket_.native_handle(), file_.fd(), &offset, end - offset);
            }
            is_full = sent < 0 && errno == EAGAIN;
            if (!is_full) {
                file_ = File();
            }
        });
        if (offset == end) {
            co_return;
        }
        if (!is_full) {
            throw Disconnected();
        }
        entry_->deadline = next_deadline();
        co_await socket_.async_wait(socket_.wait_write, noting_error());
        entry_->deadline = OpenSockets::NEVER;
    }
}

// To close with input unread would reset the connection, and could lose our last reply.
Task<> Connection::discard_input() {
    socket_.shutdown(socket_.shutdown_send, error_);
    entry_->deadline = OpenSockets::Clock::now() + std::chrono::seconds(1);
    while (true) {
        input_.clear();
        co_await receive(MIN_PROGRESS);
    }
}

Task<> Connection::run() {
    for (bool keep_alive = true; keep_alive;) {
        request.method.clear();
        response = {};
        co_await answer();
        // The rest of a refused body must not be read as a request.
        keep_alive = !is_malformed_ && parser_->is_done() && parser_->keep_alive() &&
                     !context_.sockets.is_stopping;
        co_await send_response(keep_alive);
        file_ = File();
        peeked_ = false;
        // An idle connection keeps no large buffer.
        std::string().swap(piece_);
        std::string().swap(response.body);
        if (output_.capacity() > MAX_HEAD) {
            std::string().swap(output_);
        }
        if (input_.capacity() > MAX_HEAD) {
            input_.shrink_to_fit();
        }
    }
    co_await discard_input();
}

} // namespace

Task<> serve_connection(HttpContext &context, tcp::socket socket, size_t thread) {
    Connection connection(context, std::move(socket));
    connection.thread = thread;
    try {
        co_await connection.run();
    } catch (const Disconnected &) {
    }
}
