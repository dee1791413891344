#include "objects.h"

#include "text.h"

namespace {

// With ext4's overhead, that fits the block in which a file's attributes are kept.
constexpr size_t MAX_METADATA = 3 << 10;
constexpr std::string_view DEFAULT_TYPE = "application/octet-stream";

template <size_t SIZE>
void copy_name(const std::string &what, const std::string &name, char (&field)[SIZE]) {
    if (name.empty() || name.size() >= SIZE || name.find('\0') != name.npos) {
        throw Refusal(400, "InvalidArgument",
                      what + " is empty, over " + std::to_string(SIZE - 1) + " bytes, or holds %00");
    }
    field[name.copy(field, name.size())] = '\0';
}

void copy_parameter(const Request &request, const std::string &name, char (&field)[1025]) {
    if (request.query.count(name)) {
        copy_name(name, request.parameter(name), field);
    }
}

// aws-chunked describes the request, and the other codings describe the object.
std::string stored_encoding(std::string_view codings) {
    std::string kept;
    for (std::string_view coding : split(codings, ',')) {
        if (lowercase(trim(coding)) != "aws-chunked") {
            kept.append(kept.empty() ? "" : ", ").append(trim(coding));
        }
    }
    return kept;
}

} // namespace

Target read_target(std::string_view text) {
    Target target;
    if (rc_wire_read_target({text.data(), uint32_t(text.size())}, &target) != RC_OK) {
        throw Refusal(400, "InvalidURI", rc_last_error());
    }
    return target;
}

// Not by read_target: a key can take 3,072 bytes to encode, which is more than a session allows.
Target target_of(const Request &request) {
    std::string_view path = split_once(request.target, '?').first;
    if (!path.starts_with('/')) {
        throw Refusal(400, "InvalidURI", "the target does not start with /");
    }
    auto [bucket, key] = split_once(path.substr(1), '/');
    if (percent_decode(bucket).find('/') != std::string::npos) {
        throw Refusal(400, "InvalidURI", "the bucket's name holds a /");
    }
    for (size_t at = 0; (at = path.find('%', at)) != path.npos; at++) {
        if (percent_decode(path.substr(at, 3)).size() != 1 || at + 1 == path.size()) {
            throw Refusal(400, "InvalidURI", "a % is not followed by two hex digits; write it as %25");
        }
    }
    Target target{};
    copy_name("the bucket's name", percent_decode(bucket), target.bucket);
    copy_name("the key", percent_decode(key), target.key);
    copy_parameter(request, "versionId", target.version_id);
    copy_parameter(request, "uploadId", target.upload_id);
    if (request.query.count("partNumber")) {
        target.part_number = read_part_number(request.parameter("partNumber"));
    }
    return target;
}

uint32_t read_part_number(std::string_view text) {
    uint64_t number = parse_number(text).value_or(0);
    if (number < 1 || number > 10000) {
        throw Refusal(400, "InvalidArgument", "a part's number must be from 1 to 10000");
    }
    return number;
}

std::string take_metadata(Request &request) {
    // Every object is like this already.
    request.take_if("x-amz-acl", {"private", "bucket-owner-full-control", "bucket-owner-read"});
    request.take_if("x-amz-storage-class", {"standard"});

    Response stored;
    if (auto type = request.take("content-type"); type && !type->empty() && type != DEFAULT_TYPE) {
        stored.set("Content-Type", *type);
    }
    if (auto kept = stored_encoding(request.take("content-encoding").value_or("")); !kept.empty()) {
        stored.set("Content-Encoding", kept);
    }
    for (auto name : {"Cache-Control", "Content-Disposition", "Content-Language", "Expires"}) {
        if (auto value = request.take(lowercase(name))) {
            stored.set(name, *value);
        }
    }
    for (const Header &header : request.take_all("x-amz-meta-")) {
        stored.set(header.name, header.value);
    }
    if (stored.headers.size() > MAX_METADATA) {
        throw Refusal(400, "MetadataTooLarge", "the headers to be stored are over 3 KiB");
    }
    return stored.headers;
}

GetObject::GetObject(Request &request)
    : conditions_(Conditions::for_read(request)), if_range_(request.take("if-range")) {
    // It asks for the stored checksum if there is one, and there never is.
    request.take_if("x-amz-checksum-mode", {"enabled"});
    if (std::optional<std::string_view> range = request.take("range")) {
        auto [unit, bounds] = split_once(*range, '=');
        auto [first, last] = split_once(bounds, '-');
        first_ = parse_number(trim(first));
        last_ = parse_number(trim(last));
        bool is_one_range = lowercase(trim(unit)) == "bytes" && bounds.find('-') != bounds.npos &&
                            (first_ || trim(first).empty()) && (last_ || trim(last).empty()) &&
                            (first_ || last_) && !(first_ && last_ && *last_ < *first_);
        if (!is_one_range) {
            throw Refusal(400, "InvalidArgument", "Range must be one range, such as bytes=0-99");
        }
    }
    request.refuse_untaken();
}

GetObject::Selection GetObject::select(const Object &object) const {
    if (!conditions_.allow_read(object.status)) {
        return {304, 0, 0};
    }
    uint64_t size = object.status.size;
    // A date cannot tell two versions of one second apart, so it never matches.
    bool is_other_version = if_range_ && unquoted(*if_range_) != unquoted(object.status.etag());
    if (!(first_ || last_) || is_other_version) {
        return {200, 0, size};
    }
    uint64_t first = first_ ? *first_ : size - std::min(size, *last_);
    uint64_t end = first_ && last_ && *last_ < size ? *last_ + 1 : size;
    if (first >= end) {
        throw Refusal(416, "InvalidRange", "the range is outside the object");
    }
    return {206, first, end - first};
}

void GetObject::describe(const Object &object, const Selection &selection, Response &response) {
    response.status = selection.status;
    response.set("ETag", object.status.etag());
    response.set("Last-Modified", format_time(object.status.modified.tv_sec, HTTP_DATE));
    response.set("Accept-Ranges", "bytes");
    if (!object.metadata.starts_with("Content-Type:")) {
        response.set("Content-Type", DEFAULT_TYPE);
    }
    response.headers += object.metadata;
    if (selection.status == 206) {
        response.set("Content-Range", "bytes " + std::to_string(selection.offset) + '-' +
                                          std::to_string(selection.offset + selection.size - 1) +
                                          '/' + std::to_string(object.status.size));
    }
}

PutObject::PutObject(const Store &store, const Target &target, Request &request)
    : PutObject(store, target) {
    if (!target.part_number) {
        metadata_ = take_metadata(request);
        conditions_ = Conditions::for_write(request);
    }
    checksums_.take_md5(request);
    checksums_.take_stated(request);
    request.refuse_untaken();
}

void PutObject::begin() {
    store_.check_put(target_, [&](auto &existing) { conditions_.check_write(existing); });
    draft_.emplace(store_.drafts_folder());
}

void PutObject::append(std::string_view bytes) {
    checksums_.update(bytes);
    draft_->file.append(bytes);
}

std::string PutObject::commit(const std::vector<Header> &trailers) {
    confirmed_ = checksums_.verify(trailers);
    etag_ = store_.commit(*draft_, target_, metadata_,
                          [&](auto &existing) { conditions_.check_write(existing); });
    draft_.reset();
    return etag_;
}

void PutObject::describe(Response &response) const {
    response.set("ETag", etag_);
    for (const Header &checksum : confirmed_) {
        response.set(checksum.name, checksum.value);
    }
}
