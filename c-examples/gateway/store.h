// Objects as files: ROOT/BUCKET/KEY. Whatever is unfinished stays in ROOT/.rcgate.
#pragma once
#include <filesystem>
#include <functional>
#include <rcgate.h>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// An open file or folder.
class File {
  public:
    explicit File(int fd) : fd_(fd) {}
    File(File &&other) : fd_(std::exchange(other.fd_, -1)) {}
    File &operator=(File &&other);
    ~File();

    int fd() const { return fd_; }
    uint64_t size() const;
    // Changes whenever the file does. It is not a hash of the contents.
    std::string etag() const;
    void read(uint64_t offset, void *to, size_t size) const;
    void append(std::string_view bytes);

  private:
    int fd_;
};

// Every method throws a Refusal for a name that it cannot serve. None follows a symbolic link.
class Store {
  public:
    struct Part {
        uint32_t number;
        std::string etag;
    };

    explicit Store(const std::filesystem::path &root);

    File open(const rc_wire_target &) const;
    // Throws what put() would, before any data has moved.
    void check_put(const rc_wire_target &) const;
    // Stores an object or a part, whole or not at all. Returns its etag.
    std::string put(const rc_wire_target &, const std::function<void(File &)> &fill) const;

    // Returns the upload's id.
    std::string create_upload(const rc_wire_target &) const;
    // Returns the object's etag.
    std::string complete_upload(const rc_wire_target &, const std::vector<Part> &) const;
    void abort_upload(const rc_wire_target &) const;

  private:
    // The folder that holds a key's file, and the file's name, or "" if something is in the way.
    struct Place {
        File folder;
        std::string name;
    };

    Place find(const rc_wire_target &, bool make_folders) const;
    std::filesystem::path upload_path(const rc_wire_target &, const std::string &id) const;
    std::filesystem::path existing_upload(const rc_wire_target &) const;
    void remove_abandoned() const;

    File root_;
    std::filesystem::path scratch_;
};
