// Requests and responses, apart from how they travel.
#pragma once
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

struct Header {
    std::string name, value;
};

// Thrown to answer a request with an S3 error.
struct Refusal : std::runtime_error {
    Refusal(int code, const char *name, const std::string &message);

    int code;
    const char *name;
};

// No header is ignored: code that honours one takes it, and before it acts, each operation calls
// refuse_untaken().
class Request {
  public:
    Request(std::string_view method, std::string_view target);
    void add_header(std::string_view name, std::string_view value);

    // Their names are in lower case, and their values as they were sent.
    const std::vector<Header> &headers() const { return headers_; }
    // Refuses a header that is repeated with another value.
    std::optional<std::string_view> take(std::string_view name);
    // Takes a header only if it has one of these values, given in lower case.
    void take_if(std::string_view name, std::initializer_list<std::string_view> values);
    std::vector<Header> take_all(std::string_view prefix);
    // Throws if a header that can change the request's meaning has not been taken.
    void refuse_untaken() const;

    // A parameter of the query, or "".
    std::string parameter(const std::string &name) const;

    std::string method;
    // The path and the query as they were sent, and decoded.
    std::string target, path;
    std::multimap<std::string, std::string> query;
    // The IP address at the other end of the connection. IPv4 is never in IPv6's form.
    std::string peer;

  private:
    std::vector<Header> headers_;
    std::vector<bool> is_taken_;
};

struct Response {
    void set(std::string_view name, std::string_view value);
    void set_xml(const std::string &root, const std::string &elements);
    void refuse(const Refusal &);

    int status = 200;
    // A line for each, without Content-Length.
    std::string headers;
    std::string body;
};
