#include "plain.h"

#include "rdma.h"
#include "refusal.h"
#include "text.h"

namespace {

constexpr size_t CHUNK = 256 << 10;

// The names in the query, in order, without the one that AWS's SDKs add for their own use.
std::string query_names(const Request &request) {
    std::string names;
    for (const auto &param : request.params) {
        if (param.first != "x-id") {
            names += (names.empty() ? "?" : "&") + param.first;
        }
    }
    return names;
}

void copy_param(const Request &request, const char *name, char (&field)[1025]) {
    if (!request.has_param(name)) {
        return;
    }
    std::string value = request.get_param_value(name);
    if (value.empty()) {
        throw Refusal(400, "InvalidArgument", name + std::string(" is empty"));
    }
    snprintf(field, sizeof field, "%s", value.c_str());
}

uint32_t part_number(const std::string &text) {
    bool digits = text.size() < 10 && text.find_first_not_of("0123456789") == text.npos;
    int number = digits ? atoi(text.c_str()) : 0;
    if (number < 1 || number > 10000) {
        throw Refusal(400, "InvalidArgument", "a part's number must be from 1 to 10000");
    }
    return number;
}

rc_wire_target target_of(const Request &request) {
    rc_wire_target target = read_target(split(request.target, '?')[0]);
    copy_param(request, "versionId", target.version_id);
    copy_param(request, "uploadId", target.upload_id);
    if (request.has_param("partNumber")) {
        target.part_number = part_number(request.get_param_value("partNumber"));
    }
    return target;
}

// The first byte and the length. Like S3, it ignores a header that is not one range.
std::pair<uint64_t, uint64_t> choose_range(const Request &request, uint64_t size,
                                           Response &response) {
    static const std::regex one_range(R"(bytes=(\d{0,19})-(\d{0,19}))");
    std::string header = request.get_header_value("Range");
    std::smatch bounds;
    if (!std::regex_match(header, bounds, one_range) || header == "bytes=-") {
        return {0, size};
    }

    uint64_t first = 0, end = size;
    if (bounds.length(1) == 0) {
        first = size - std::min<uint64_t>(size, std::stoull(bounds[2]));
    } else {
        first = std::stoull(bounds[1]);
        if (bounds.length(2)) {
            end = std::min<uint64_t>(size, std::stoull(bounds[2]) + 1);
        }
    }
    if (first >= end) {
        throw Refusal(416, "InvalidRange", "the range is outside the object");
    }
    response.status = 206;
    response.set_header("Content-Range", "bytes " + std::to_string(first) + "-" +
                                             std::to_string(end - 1) + "/" + std::to_string(size));
    return {first, end - first};
}

void get_object(const Store &store, const Request &request, Response &response) {
    auto file = std::make_shared<File>(store.open(target_of(request)));
    auto [first, length] = choose_range(request, file->size(), response);
    response.set_header("ETag", file->etag());
    if (length == 0) {
        return;
    }
    auto provide = [file, first = first](size_t sent, size_t left, httplib::DataSink &sink) {
        thread_local std::vector<char> chunk(CHUNK);
        ssize_t got = pread(file->fd(), chunk.data(), std::min(left, CHUNK), first + sent);
        return got > 0 && sink.write(chunk.data(), got);
    };
    response.set_content_provider(length, "application/octet-stream", provide);
}

void put_object(const Store &store, const Request &request, Body &body, Response &response) {
    // To ignore one of these would store the wrong bytes, or over the wrong object.
    for (std::string name : {"x-amz-copy-source", "If-Match", "If-None-Match", "Content-Range"}) {
        if (request.has_header(name)) {
            throw Refusal(501, "NotImplemented", name + " is not served");
        }
    }
    auto fill = [&](File &file) {
        std::string chunk;
        body.read([&](std::string_view bytes) {
            if (chunk.append(bytes).size() < CHUNK) {
                return;
            }
            file.append(chunk);
            chunk.clear();
        });
        file.append(chunk);
    };
    response.set_header("ETag", store.put(target_of(request), fill));
}

// The text of each element with this name.
std::vector<std::string> elements(const std::string &xml, const std::string &name) {
    std::vector<std::string> found;
    std::string open = "<" + name + ">", close = "</" + name + ">";
    for (size_t at = 0, end; (at = xml.find(open, at)) != xml.npos; at = end) {
        at += open.size();
        end = xml.find(close, at);
        if (end != xml.npos) {
            found.push_back(trim(xml.substr(at, end - at)));
        }
    }
    return found;
}

std::vector<Store::Part> read_parts(const std::string &xml) {
    static const std::regex quote("&quot;|&#34;");
    std::vector<std::string> numbers = elements(xml, "PartNumber"), etags = elements(xml, "ETag");
    if (numbers.empty() || numbers.size() != etags.size()) {
        throw Refusal(400, "MalformedXML", "list each part with its PartNumber and its ETag");
    }
    std::vector<Store::Part> parts;
    for (size_t index = 0; index < numbers.size(); index++) {
        parts.push_back(
            {part_number(numbers[index]), std::regex_replace(etags[index], quote, "\"")});
        if (index > 0 && parts[index].number <= parts[index - 1].number) {
            throw Refusal(400, "InvalidPartOrder", "the parts are not in ascending order");
        }
    }
    return parts;
}

std::string describe(const rc_wire_target &target) {
    return xml_element("Bucket", target.bucket) + xml_element("Key", target.key);
}

} // namespace

void serve_plain(const Store &store, const Request &request, Body &body, Response &response) {
    std::string call = (request.method == "HEAD" ? "GET" : request.method) + query_names(request);
    if (call == "GET" || call == "GET?versionId") {
        get_object(store, request, response);
    } else if (call == "PUT" || call == "PUT?partNumber&uploadId") {
        put_object(store, request, body, response);
    } else if (call == "POST?uploads") {
        rc_wire_target target = target_of(request);
        set_xml(response, "InitiateMultipartUploadResult",
                describe(target) + xml_element("UploadId", store.create_upload(target)));
    } else if (call == "POST?uploadId") {
        rc_wire_target target = target_of(request);
        std::string etag = store.complete_upload(target, read_parts(body.text()));
        set_xml(response, "CompleteMultipartUploadResult",
                describe(target) + xml_element("ETag", etag));
    } else if (call == "DELETE?uploadId") {
        store.abort_upload(target_of(request));
        response.status = 204;
    } else {
        throw Refusal(501, "NotImplemented", call + " is not served by this example");
    }
}
