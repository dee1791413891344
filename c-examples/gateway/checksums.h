// The checksums that a client states for some bytes, checked as those go by.
#pragma once
#include "digest.h"
#include "message.h"

class Checksums {
  public:
    // Takes x-amz-checksum-*, and the headers that announce one.
    void take_stated(Request &);
    void take_md5(Request &);
    // `name` is a header's, such as x-amz-checksum-crc32.
    void expect(const std::string &name, std::optional<std::string_view> value);

    bool empty() const { return checksums_.empty(); }
    void update(std::string_view bytes);
    // Throws unless each is right. Returns the headers that confirm them.
    std::vector<Header> verify(const std::vector<Header> &trailers = {});

  private:
    struct Checksum {
        std::string name;
        // Absent until its trailer comes.
        std::optional<std::string> stated;
        Digest digest;
    };

    Checksum *find(std::string_view name);

    std::vector<Checksum> checksums_;
};
