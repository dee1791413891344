// An open file or folder. Unless it says otherwise, a method may wait for the disk.
#pragma once
#include <cstdint>
#include <ctime>
#include <string>
#include <string_view>
#include <sys/stat.h>
#include <utility>

// Throws with errno's text.
void check_system(bool succeeded, const char *action);

struct FileStatus {
    explicit FileStatus(const struct stat &status)
        : inode(status.st_ino), size(status.st_size), modified(status.st_mtim) {}

    // Changes whenever the file does. It is not a hash of the contents.
    std::string etag() const;

    uint64_t inode, size;
    timespec modified;
};

class File {
  public:
    explicit File(int fd = -1) : fd_(fd) {}
    File(File &&other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
    File &operator=(File &&other) noexcept;
    ~File();

    explicit operator bool() const { return fd_ >= 0; }
    int fd() const { return fd_; }
    FileStatus status() const;
    void read(uint64_t offset, void *to, size_t size) const;
    std::string read_all() const;
    void append(std::string_view bytes);
    void append(const File &other);
    void sync() const;

  private:
    int fd_;
};
