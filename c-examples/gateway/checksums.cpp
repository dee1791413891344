#include "checksums.h"

#include "text.h"

namespace {

constexpr std::pair<std::string_view, Digest::Algorithm> CHECKSUM_HEADERS[] = {
    {"content-md5", Digest::MD5},
    {"x-amz-checksum-crc32", Digest::CRC32},
    {"x-amz-checksum-crc32c", Digest::CRC32C},
    {"x-amz-checksum-crc64nvme", Digest::CRC64NVME},
    {"x-amz-checksum-sha1", Digest::SHA1},
    {"x-amz-checksum-sha256", Digest::SHA256},
};

} // namespace

void Checksums::take_stated(Request &request) {
    for (auto [name, algorithm] : CHECKSUM_HEADERS) {
        if (algorithm == Digest::MD5) {
            continue;
        }
        if (auto value = request.take(name)) {
            expect(std::string(name), value);
        }
    }
    if (auto trailer = request.take("x-amz-trailer")) {
        expect(lowercase(*trailer), std::nullopt);
    }
    for (const char *name : {"x-amz-sdk-checksum-algorithm", "x-amz-checksum-algorithm"}) {
        auto algorithm = request.take(name);
        if (algorithm && !find("x-amz-checksum-" + lowercase(*algorithm))) {
            throw Refusal(400, "InvalidRequest",
                          name + std::string(" names a checksum that is not given or not served"));
        }
    }
}

void Checksums::take_md5(Request &request) {
    if (auto value = request.take("content-md5")) {
        expect("content-md5", value);
    }
}

void Checksums::expect(const std::string &name, std::optional<std::string_view> value) {
    for (auto [known, algorithm] : CHECKSUM_HEADERS) {
        if (name == known) {
            checksums_.push_back({name, std::optional<std::string>(value), Digest(algorithm)});
            return;
        }
    }
    throw Refusal(501, "NotImplemented", name + " is not a checksum that is served");
}

Checksums::Checksum *Checksums::find(std::string_view name) {
    for (Checksum &checksum : checksums_) {
        if (checksum.name == name) {
            return &checksum;
        }
    }
    return nullptr;
}

void Checksums::update(std::string_view bytes) {
    for (Checksum &checksum : checksums_) {
        checksum.digest.update(bytes);
    }
}

std::vector<Header> Checksums::verify(const std::vector<Header> &trailers) {
    for (const Header &trailer : trailers) {
        Checksum *announced = find(trailer.name);
        if (!announced || announced->stated) {
            throw Refusal(400, "MalformedTrailerError",
                          "the trailer " + trailer.name + " is repeated, or not in x-amz-trailer");
        }
        announced->stated = trailer.value;
    }
    std::vector<Header> confirmed;
    for (auto &[name, stated, digest] : checksums_) {
        if (!stated) {
            throw Refusal(400, "MalformedTrailerError", "the trailer " + name + " did not come");
        }
        std::string actual = base64(digest.finish());
        if (actual != *stated) {
            throw Refusal(400, "BadDigest", name + " does not match the bytes, which give " + actual);
        }
        if (name != "content-md5") {
            confirmed.push_back({name, actual});
        }
    }
    return confirmed;
}
