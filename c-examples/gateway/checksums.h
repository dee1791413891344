// The checksums that a client states for some bytes, checked as those go by.
#pragma once
#include "digest.h"
#include "message.h"

class Checksums {
  public:
    // What a checksum may be of. A multipart upload's can be of its parts' checksums, joined.
    enum Scope { BYTES = 1, PARTS = 2, EITHER = BYTES | PARTS };

    explicit Checksums(Scope scope = BYTES) : scope_(scope) {}

    // Takes x-amz-checksum-*, and the headers that announce one.
    void take_stated(Request &);
    void take_md5(Request &);
    // `name` is a header's, such as x-amz-checksum-crc32.
    void expect(const std::string &name, std::optional<std::string_view> value);

    bool empty() const { return checksums_.empty(); }
    void update(std::string_view bytes);
    void end_part();
    // Throws unless each is right. Returns the headers that confirm them.
    std::vector<Header> verify(const std::vector<Header> &trailers = {});

  private:
    struct Checksum {
        std::string name;
        // Absent until its trailer comes.
        std::optional<std::string> stated;
        Digest::Algorithm algorithm;
        Digest of_bytes{algorithm};
        // Of the part that is going by, and then of each before it.
        std::optional<Digest> of_part{};
        std::string of_parts{};
    };

    Checksum *find(std::string_view name);
    void verify(Checksum &) const;

    Scope scope_;
    size_t parts_ = 0;
    std::vector<Checksum> checksums_;
};
