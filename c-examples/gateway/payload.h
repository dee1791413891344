// What a signed body holds: its own bytes, or with a STREAMING-* hash, those inside aws-chunked.
#pragma once
#include "digest.h"
#include "sigv4.h"
#include <functional>

class Payload {
  public:
    using Sink = std::function<void(std::string_view)>;

    Payload(Request &, Signature &);

    // Takes the body's next bytes. Nothing that `sink` gets is trusted until finish() returns.
    void decode(std::string_view bytes, const Sink &sink);
    // Throws unless the body was whole and as signed. Returns its trailers.
    std::vector<Header> finish();

  private:
    enum class Expecting { Size, Data, EndOfData, Trailer };

    void read_line(std::string_view line);
    void end_chunk();

    Signature &signature_;
    bool is_chunked_ = false, signs_chunks_ = false;
    // Of the whole body, or of the present chunk.
    std::optional<Digest> hash_;

    Expecting expecting_ = Expecting::Size;
    std::string line_, chunk_signature_, trailer_signature_;
    uint64_t left_in_chunk_ = 0, decoded_ = 0;
    std::optional<uint64_t> declared_length_;
    std::vector<Header> trailers_;
};
