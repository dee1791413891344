#include "file.h"

#include <cinttypes>
#include <sys/sendfile.h>
#include <system_error>
#include <unistd.h>

void check_system(bool succeeded, const char *action) {
    if (!succeeded) {
        throw std::system_error(errno, std::generic_category(), action);
    }
}

std::string FileStatus::etag() const {
    char text[80];
    snprintf(text, sizeof text, "\"%" PRIx64 "-%" PRIx64 "-%jx.%lx\"", inode, size,
             uintmax_t(modified.tv_sec), modified.tv_nsec);
    return text;
}

File &File::operator=(File &&other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
}

File::~File() {
    if (fd_ >= 0) {
        close(fd_);
    }
}

FileStatus File::status() const {
    struct stat status;
    check_system(fstat(fd_, &status) == 0, "cannot examine a file");
    return FileStatus(status);
}

void File::read(uint64_t offset, void *to, size_t size) const {
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(fd_, static_cast<char *>(to) + done, size - done, offset + done);
        check_system(got >= 0, "cannot read the object");
        if (got == 0) {
            throw std::runtime_error("the object shrank while it was being read");
        }
        done += got;
    }
}

std::string File::read_all() const {
    std::string bytes(status().size, '\0');
    read(0, bytes.data(), bytes.size());
    return bytes;
}

void File::append(std::string_view bytes) {
    while (!bytes.empty()) {
        ssize_t written = write(fd_, bytes.data(), bytes.size());
        check_system(written > 0, "cannot write the object");
        bytes.remove_prefix(written);
    }
}

void File::append(const File &other) {
    ssize_t sent;
    while ((sent = sendfile(fd_, other.fd(), nullptr, 1 << 30)) > 0) {
    }
    check_system(sent == 0, "cannot join the parts");
}

// EINVAL comes from a file system that has no way to sync a folder.
void File::sync() const { check_system(fsync(fd_) == 0 || errno == EINVAL, "cannot sync a file"); }
