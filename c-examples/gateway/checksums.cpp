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
            checksums_.push_back({name, std::optional<std::string>(value), algorithm});
            if (scope_ & PARTS) {
                checksums_.back().of_part.emplace(algorithm);
            }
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
        if (scope_ & BYTES) {
            checksum.of_bytes.update(bytes);
        }
        if (scope_ & PARTS) {
            checksum.of_part->update(bytes);
        }
    }
}

void Checksums::end_part() {
    parts_++;
    for (Checksum &checksum : checksums_) {
        if (scope_ & PARTS) {
            checksum.of_parts += checksum.of_part->finish();
            checksum.of_part.emplace(checksum.algorithm);
        }
    }
}

void Checksums::verify(Checksum &checksum) const {
    std::string actual;
    if (scope_ & PARTS) {
        Digest joined(checksum.algorithm);
        joined.update(checksum.of_parts);
        actual = base64(joined.finish());
        if (checksum.stated == actual || checksum.stated == actual + '-' + std::to_string(parts_)) {
            return;
        }
    }
    if (scope_ & BYTES) {
        actual = base64(checksum.of_bytes.finish());
    }
    if (checksum.stated != actual) {
        throw Refusal(400, "BadDigest",
                      checksum.name + " does not match the bytes, which give " + actual);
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
    for (Checksum &checksum : checksums_) {
        if (!checksum.stated) {
            throw Refusal(400, "MalformedTrailerError",
                          "the trailer " + checksum.name + " did not come");
        }
        verify(checksum);
        if (checksum.name != "content-md5") {
            confirmed.push_back({checksum.name, *checksum.stated});
        }
    }
    return confirmed;
}
