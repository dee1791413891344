// What S3 means by GET and PUT, however the bytes travel.
#pragma once
#include "checksums.h"
#include "conditions.h"

// Decodes /bucket/key[?query], as a session names it.
Target read_target(std::string_view text);
// The object or part that a request's own path and query name.
Target target_of(const Request &);
uint32_t read_part_number(std::string_view text);

// Takes the headers that describe a new object. Returns the lines to store with it.
std::string take_metadata(Request &);

// A GET or a HEAD. Neither method touches the disk.
class GetObject {
  public:
    struct Selection {
        // 200, 206, or 304 with no bytes.
        int status;
        uint64_t offset, size;
    };

    // Refuses any header that it does not honour and that has not been taken.
    explicit GetObject(Request &);

    // Applies the conditions and the range.
    Selection select(const Object &) const;
    // Sets the status and the headers of a success, except for Content-Length.
    static void describe(const Object &, const Selection &, Response &);

  private:
    Conditions conditions_;
    // As in bytes=FIRST-LAST. With no first, the last is a count from the end.
    std::optional<uint64_t> first_, last_;
    std::optional<std::string_view> if_range_;
};

// A PUT of an object or a part. Nothing is stored unless commit() returns. From begin() to commit()
// or abandon(), every method may wait for the disk, and so may the destructor.
class PutObject {
  public:
    // Refuses any header that it does not honour and that has not been taken.
    PutObject(const Store &, const Target &, Request &);
    // With no metadata, conditions or checksums.
    PutObject(const Store &store, const Target &target) : store_(store), target_(target) {}

    // Throws whatever can be known before the bytes move.
    void begin();
    // In order.
    void append(std::string_view bytes);
    // Returns the etag.
    std::string commit(const std::vector<Header> &trailers = {});
    void abandon() { draft_.reset(); }
    // Sets the headers of a success.
    void describe(Response &) const;

  private:
    const Store &store_;
    Target target_;
    Conditions conditions_;
    Checksums checksums_;
    std::string metadata_, etag_;
    std::vector<Header> confirmed_;
    std::optional<Draft> draft_;
};
