// A request's If-* headers.
#pragma once
#include "store.h"

class Conditions {
  public:
    Conditions() = default;
    // Takes those that S3 has for a read, or for a write.
    static Conditions for_read(Request &);
    static Conditions for_write(Request &);

    // Both throw if a condition fails. False means that the client's copy is current: answer 304.
    bool allow_read(const FileStatus &) const;
    void check_write(const std::optional<FileStatus> &existing) const;

  private:
    std::optional<std::string> match_, none_match_;
    std::optional<time_t> modified_since_, unmodified_since_;
};

// Clients differ in whether they quote an etag, and in how they escape the quotes in XML.
std::string_view unquoted(std::string_view etag);
