#include "payload.h"

#include "text.h"

namespace {

constexpr size_t MAX_LINE = 256, MAX_TRAILERS = 8;

Refusal bad_chunks(const std::string &fault) {
    return {400, "IncompleteBody", "the aws-chunked body is malformed: " + fault};
}

} // namespace

Payload::Payload(Request &request, Signature &signature) : signature_(signature) {
    const std::string &hash = signature.payload_hash();
    signs_chunks_ = hash == "STREAMING-AWS4-HMAC-SHA256-PAYLOAD" ||
                    hash == "STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER";
    is_chunked_ = signs_chunks_ || hash == "STREAMING-UNSIGNED-PAYLOAD-TRAILER";
    if (is_chunked_) {
        request.take_if("content-encoding", {"aws-chunked"});
        declared_length_ = parse_number(request.take("x-amz-decoded-content-length").value_or(""));
    } else if (hash.size() == 64) {
        hash_.emplace(Digest::SHA256);
    } else if (!hash.empty() && hash != "UNSIGNED-PAYLOAD") {
        throw Refusal(400, "InvalidArgument", "x-amz-content-sha256 is no hash or known form");
    }
    for (const Header &header : request.headers()) {
        if (!is_chunked_ && header.name == "content-encoding" &&
            lowercase(header.value).find("aws-chunked") != std::string::npos) {
            throw Refusal(400, "InvalidRequest",
                          "an aws-chunked body needs a STREAMING-* x-amz-content-sha256");
        }
    }
    if (is_chunked_ && !declared_length_) {
        throw Refusal(411, "MissingContentLength",
                      "an aws-chunked body needs a number in x-amz-decoded-content-length");
    }
}

void Payload::decode(std::string_view bytes, const Sink &sink) {
    auto deliver = [&](std::string_view data) {
        if (hash_) {
            hash_->update(data);
        }
        sink(data);
        bytes.remove_prefix(data.size());
    };
    if (!is_chunked_) {
        deliver(bytes);
    }
    while (!bytes.empty()) {
        if (expecting_ == Expecting::Data) {
            std::string_view data = bytes.substr(0, left_in_chunk_);
            deliver(data);
            if ((left_in_chunk_ -= data.size()) == 0) {
                end_chunk();
                expecting_ = Expecting::EndOfData;
            }
            continue;
        }
        line_ += bytes.front();
        bytes.remove_prefix(1);
        if (line_.back() == '\n') {
            read_line(trim(line_));
            line_.clear();
        } else if (line_.size() > MAX_LINE) {
            throw bad_chunks("a line is too long");
        }
    }
}

void Payload::read_line(std::string_view line) {
    if (expecting_ == Expecting::EndOfData) {
        if (!line.empty()) {
            throw bad_chunks("a chunk is longer than its size");
        }
        expecting_ = Expecting::Size;
    } else if (expecting_ == Expecting::Size) {
        auto [digits, extension] = split_once(line, ';');
        std::optional<uint64_t> size = parse_number(digits, 16);
        if (!size || *size > *declared_length_ - decoded_) {
            throw bad_chunks("a size is not hex, or passes x-amz-decoded-content-length");
        }
        decoded_ += left_in_chunk_ = *size;
        if (signs_chunks_) {
            chunk_signature_ = split_once(extension, '=').second;
            hash_.emplace(Digest::SHA256);
        }
        expecting_ = *size > 0 ? Expecting::Data : Expecting::Trailer;
        if (*size == 0) {
            end_chunk();
        }
    } else if (auto [name, value] = split_once(line, ':'); name == "x-amz-trailer-signature") {
        trailer_signature_ = trim(value);
    } else if (trailers_.size() == MAX_TRAILERS) {
        throw bad_chunks("there are too many trailers");
    } else if (!line.empty()) {
        trailers_.push_back({lowercase(name), std::string(trim(value))});
    }
}

void Payload::end_chunk() {
    if (signs_chunks_) {
        signature_.verify_chunk(hash_->finish(), chunk_signature_);
    }
}

std::vector<Header> Payload::finish() {
    if (!is_chunked_) {
        if (hash_ && hex(hash_->finish()) != lowercase(signature_.payload_hash())) {
            throw Refusal(400, "XAmzContentSHA256Mismatch",
                          "the body is not the one that was signed");
        }
        return {};
    }
    if (expecting_ != Expecting::Trailer || !line_.empty() || decoded_ != *declared_length_) {
        throw bad_chunks("it ends early");
    }
    if (signs_chunks_ && !trailers_.empty()) {
        std::string lines;
        for (const Header &trailer : trailers_) {
            lines += trailer.name + ':' + trailer.value + '\n';
        }
        signature_.verify_trailer(sha256(lines), trailer_signature_);
    }
    return trailers_;
}
