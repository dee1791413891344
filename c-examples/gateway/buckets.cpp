#include "operations.h"
#include "text.h"
#include <algorithm>

namespace {

constexpr uint64_t MAX_KEYS = 1000;

bool asks_for_listing(const Request &request) {
    const std::string_view known[] = {"continuation-token", "delimiter", "encoding-type",
                                      "list-type",          "marker",    "max-keys",
                                      "prefix",             "start-after", "x-id"};
    return std::all_of(request.query.begin(), request.query.end(), [&](auto &parameter) {
        return std::count(std::begin(known), std::end(known), parameter.first) > 0;
    });
}

// Both versions of ListObjects. A continuation token is the last name, percent-encoded.
void list_objects(const Store &store, const std::string &bucket, const Request &request,
                  Response &response) {
    std::string prefix = request.parameter("prefix"), delimiter = request.parameter("delimiter");
    bool is_v2 = request.parameter("list-type") == "2";
    bool encodes = request.parameter("encoding-type") == "url";
    if (request.query.count("list-type") != is_v2 || request.query.count("encoding-type") != encodes) {
        throw Refusal(400, "InvalidArgument", "list-type can only be 2, and encoding-type url");
    }
    auto named = [&](const std::string &element, const std::string &name) {
        return xml_element(element, encodes ? percent_encode(name, "/") : name);
    };
    std::optional<uint64_t> asked = MAX_KEYS;
    if (request.query.count("max-keys") && !(asked = parse_number(request.parameter("max-keys")))) {
        throw Refusal(400, "InvalidArgument", "max-keys is not a number");
    }
    uint64_t limit = std::min(*asked, MAX_KEYS), count = 0;
    std::string last = percent_decode(request.parameter("continuation-token"));
    if (last.empty()) {
        last = request.parameter(is_v2 ? "start-after" : "marker");
    }

    std::string after = last, objects, folders;
    bool is_truncated = false;
    store.list(bucket, prefix, after, [&](const std::string &key, const FileStatus &status) {
        size_t end = delimiter.empty() ? key.npos : key.find(delimiter, prefix.size());
        std::string name = end == key.npos ? key : key.substr(0, end + delimiter.size());
        if (end != key.npos) {
            after = std::max(after, name + '\xff');
        }
        if (name <= last) {
            return true;
        }
        if (count == limit) {
            is_truncated = limit > 0;
            return false;
        }
        if (end != key.npos) {
            folders += "<CommonPrefixes>" + named("Prefix", name) + "</CommonPrefixes>";
        } else {
            std::string time = format_time(status.modified.tv_sec, "%Y-%m-%dT%H:%M:%S.000Z");
            objects += "<Contents>" + named("Key", name) + xml_element("LastModified", time) +
                       xml_element("ETag", status.etag()) +
                       xml_element("Size", std::to_string(status.size)) + "</Contents>";
        }
        last = name;
        count++;
        return true;
    });

    std::string summary = xml_element("Name", bucket) + named("Prefix", prefix) +
                          xml_element("MaxKeys", std::to_string(limit)) +
                          xml_element("IsTruncated", is_truncated ? "true" : "false");
    summary += delimiter.empty() ? "" : named("Delimiter", delimiter);
    summary += encodes ? xml_element("EncodingType", "url") : "";
    summary += is_v2 ? xml_element("KeyCount", std::to_string(count)) : "";
    if (is_truncated) {
        summary += is_v2 ? xml_element("NextContinuationToken", percent_encode(last))
                         : named("NextMarker", last);
    }
    response.set_xml("ListBucketResult", summary + objects + folders);
}

} // namespace

void serve_bucket(const Store &store, const std::string &bucket, Request &request,
                  std::string_view body, Response &response) {
    request.take_if("x-amz-acl", {"private"});
    request.refuse_untaken();
    bool has_no_query = request.query.size() == request.query.count("x-id");
    if (request.method == "PUT" && has_no_query) {
        // A client that names the bucket in Host would take a 200 to mean that this was stored.
        if (!body.empty() && body.find("<CreateBucketConfiguration") == body.npos) {
            throw Refusal(400, "MalformedXML",
                          "this path names a bucket; an object's is /BUCKET/KEY (path style)");
        }
        store.create_bucket(bucket);
    } else if (request.method == "HEAD" && has_no_query) {
        store.open_bucket(bucket);
    } else if (request.method == "GET" && request.query.count("location")) {
        store.open_bucket(bucket);
        response.set_xml("LocationConstraint", "");
    } else if (request.method == "GET" && asks_for_listing(request)) {
        list_objects(store, bucket, request, response);
    } else {
        throw Refusal(501, "NotImplemented", "a bucket can only be made, probed and listed");
    }
}
