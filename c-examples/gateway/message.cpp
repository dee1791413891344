#include "message.h"

#include "text.h"
#include <algorithm>

namespace {

bool changes_meaning(std::string_view name) {
    // These describe the client, or offer what a server is free to pass over.
    if (name == "x-amz-user-agent" || name == "x-amz-api-version" || name == "x-amz-te" ||
        name == "x-amz-request-payer") {
        return false;
    }
    return name.starts_with("x-amz-") || name.starts_with("if-") || name == "range" ||
           name == "content-range" || name == "content-md5" || name == "content-encoding" ||
           name == "content-digest" || name == "repr-digest" || name == "digest";
}

std::string decode_parameter(std::string_view text) {
    std::string spaced(text);
    std::replace(spaced.begin(), spaced.end(), '+', ' ');
    return percent_decode(spaced);
}

} // namespace

Refusal::Refusal(int code, const char *name, const std::string &message)
    : std::runtime_error(message), code(code), name(name) {}

Request::Request(std::string_view method, std::string_view target)
    : method(method), target(target) {
    auto [raw_path, raw_query] = split_once(target, '?');
    path = percent_decode(raw_path);
    for (std::string_view pair : split(raw_query, '&')) {
        if (auto [name, value] = split_once(pair, '='); !pair.empty()) {
            query.emplace(decode_parameter(name), decode_parameter(value));
        }
    }
    headers_.reserve(16);
}

void Request::add_header(std::string_view name, std::string_view value) {
    headers_.push_back({lowercase(name), std::string(value)});
    is_taken_.push_back(false);
}

std::optional<std::string_view> Request::take(std::string_view name) {
    std::optional<std::string_view> value;
    for (size_t index = 0; index < headers_.size(); index++) {
        if (headers_[index].name != name) {
            continue;
        }
        if (value && *value != headers_[index].value) {
            throw Refusal(400, "InvalidArgument", headers_[index].name + " is given twice");
        }
        value = headers_[index].value;
        is_taken_[index] = true;
    }
    return value;
}

void Request::take_if(std::string_view name, std::initializer_list<std::string_view> values) {
    for (size_t index = 0; index < headers_.size(); index++) {
        if (headers_[index].name == name &&
            std::count(values.begin(), values.end(), lowercase(headers_[index].value))) {
            is_taken_[index] = true;
        }
    }
}

std::vector<Header> Request::take_all(std::string_view prefix) {
    std::vector<Header> taken;
    for (size_t index = 0; index < headers_.size(); index++) {
        if (headers_[index].name.starts_with(prefix)) {
            taken.push_back(headers_[index]);
            is_taken_[index] = true;
        }
    }
    return taken;
}

void Request::refuse_untaken() const {
    for (size_t index = 0; index < headers_.size(); index++) {
        if (!is_taken_[index] && changes_meaning(headers_[index].name)) {
            throw Refusal(501, "NotImplemented",
                          headers_[index].name + " is not served with this request or this value");
        }
    }
}

std::string Request::parameter(const std::string &name) const {
    auto found = query.find(name);
    return found == query.end() ? "" : found->second;
}

void Response::set(std::string_view name, std::string_view value) {
    headers.append(name).append(": ").append(value).append("\r\n");
}

void Response::set_xml(const std::string &root, const std::string &elements) {
    set("Content-Type", "application/xml");
    body = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<" + root + '>' + elements + "</" + root +
           ">\n";
}

void Response::refuse(const Refusal &refusal) {
    status = refusal.code;
    set_xml("Error", xml_element("Code", refusal.name) + xml_element("Message", refusal.what()));
}
