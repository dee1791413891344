#include "store.h"

#include "refusal.h"
#include "text.h"
#include <climits>
#include <cstring>
#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

namespace fs = std::filesystem;

namespace {

constexpr auto ABANDONED_AFTER = std::chrono::hours(24);

void check(bool succeeded, const char *action) {
    if (!succeeded) {
        throw std::system_error(errno, std::generic_category(), action);
    }
}

struct stat status_of(const File &file) {
    struct stat status;
    check(fstat(file.fd(), &status) == 0, "cannot examine a file");
    return status;
}

// O_NONBLOCK keeps a FIFO from holding the thread.
File open_in(const File &folder, const std::string &name, int flags = 0) {
    File file(openat(folder.fd(), name.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | flags));
    if (file.fd() < 0 && errno == EACCES) {
        throw Refusal(403, "AccessDenied", "the gateway may not open that file");
    }
    check(file.fd() >= 0 || errno == ENOENT || errno == ENOTDIR || errno == ELOOP, "cannot open");
    return file;
}

// Whether something other than a file of this type has the name.
bool is_in_the_way(const File &folder, const std::string &name, mode_t type) {
    struct stat status;
    return fstatat(folder.fd(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           (status.st_mode & S_IFMT) != type;
}

std::vector<std::string> names_in(const char *key) {
    std::vector<std::string> names = split(key, '/');
    for (const std::string &name : names) {
        if (name.empty() || name == "." || name == "..") {
            throw Refusal(400, "InvalidArgument", "no part of a key may be empty, . or ..");
        }
        if (name.size() > NAME_MAX) {
            throw Refusal(400, "KeyTooLongError", "no part of a key may be over 255 bytes");
        }
    }
    return names;
}

std::string unquoted(const std::string &etag) {
    return etag.size() > 1 && etag[0] == '"' ? etag.substr(1, etag.size() - 2) : etag;
}

void append_file(File &to, const File &from) {
    ssize_t sent;
    while ((sent = sendfile(to.fd(), from.fd(), nullptr, 1 << 30)) > 0) {
    }
    check(sent == 0, "cannot join the parts");
}

struct RemovedAtExit {
    fs::path path;
    ~RemovedAtExit() { unlink(path.c_str()); }
};

} // namespace

File &File::operator=(File &&other) {
    std::swap(fd_, other.fd_);
    return *this;
}

File::~File() {
    if (fd_ >= 0) {
        close(fd_);
    }
}

uint64_t File::size() const { return status_of(*this).st_size; }

std::string File::etag() const {
    struct stat status = status_of(*this);
    char text[80];
    snprintf(text, sizeof text, "\"%jx-%jx-%jx.%lx\"", uintmax_t(status.st_ino),
             uintmax_t(status.st_size), uintmax_t(status.st_mtim.tv_sec), status.st_mtim.tv_nsec);
    return text;
}

void File::read(uint64_t offset, void *to, size_t size) const {
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(fd_, static_cast<char *>(to) + done, size - done, offset + done);
        check(got >= 0, "cannot read the object");
        if (got == 0) {
            throw std::runtime_error("the object shrank while it was being read");
        }
        done += got;
    }
}

void File::append(std::string_view bytes) {
    while (!bytes.empty()) {
        ssize_t written = write(fd_, bytes.data(), bytes.size());
        check(written > 0, "cannot write the object");
        bytes.remove_prefix(written);
    }
}

Store::Store(const fs::path &root)
    : root_(::open(root.c_str(), O_RDONLY | O_DIRECTORY)), scratch_(root / ".rcgate") {
    check(root_.fd() >= 0, ("cannot serve " + root.string()).c_str());
    remove_abandoned();
}

// Walks one name at a time from the root, so that no key or link can lead out of it. The folder is
// not open if it does not exist.
Store::Place Store::find(const rc_wire_target &target, bool make_folders) const {
    std::vector<std::string> names = names_in(target.key);
    File folder = target.bucket[0] == '.' ? File(-1) : open_in(root_, target.bucket, O_DIRECTORY);
    if (folder.fd() < 0) {
        throw Refusal(404, "NoSuchBucket", "no folder in the gateway's root has the bucket's name");
    }
    for (size_t depth = 0; depth + 1 < names.size() && folder.fd() >= 0; depth++) {
        if (is_in_the_way(folder, names[depth], S_IFDIR)) {
            return {std::move(folder), ""};
        }
        if (make_folders) {
            check(mkdirat(folder.fd(), names[depth].c_str(), 0777) == 0 || errno == EEXIST,
                  "cannot make the key's folder");
        }
        folder = open_in(folder, names[depth], O_DIRECTORY);
    }
    bool blocked = is_in_the_way(folder, names.back(), S_IFREG);
    return {std::move(folder), blocked ? "" : names.back()};
}

File Store::open(const rc_wire_target &target) const {
    if (target.version_id[0] && strcmp(target.version_id, "null") != 0) {
        throw Refusal(404, "NoSuchVersion", "this gateway keeps no versions");
    }
    Place place = find(target, false);
    File file = place.folder.fd() < 0 ? File(-1) : open_in(place.folder, place.name);
    if (file.fd() < 0) {
        throw Refusal(404, "NoSuchKey", "no object has that key");
    }
    return file;
}

void Store::check_put(const rc_wire_target &target) const {
    if (find(target, false).name.empty()) {
        throw Refusal(409, "KeyConflict", "a file, folder or link is in the way of that key");
    }
    if (target.upload_id[0]) {
        existing_upload(target);
    }
}

std::string Store::put(const rc_wire_target &target,
                       const std::function<void(File &)> &fill) const {
    check_put(target);
    mkdir(scratch_.c_str(), 0700);
    RemovedAtExit draft{scratch_ / random_id()};
    File file(::open(draft.path.c_str(), O_WRONLY | O_CREAT | O_EXCL, 0666));
    check(file.fd() >= 0, "cannot make a file in the gateway's root");
    fill(file);

    // A file system's own clock is too coarse to tell two quick writes apart in the etag.
    timespec times[2] = {{0, UTIME_OMIT}, {}};
    clock_gettime(CLOCK_REALTIME, &times[1]);
    futimens(file.fd(), times);

    if (target.part_number) {
        fs::path part = existing_upload(target) / std::to_string(target.part_number);
        check(rename(draft.path.c_str(), part.c_str()) == 0, "cannot store the part");
    } else {
        check(fdatasync(file.fd()) == 0, "cannot write the object");
        Place place = find(target, true);
        check(renameat(AT_FDCWD, draft.path.c_str(), place.folder.fd(), place.name.c_str()) == 0,
              "cannot store the object");
    }
    return file.etag();
}

// The name ties an upload to its key, and holds none of the client's text.
fs::path Store::upload_path(const rc_wire_target &target, const std::string &id) const {
    return scratch_ / hex(hmac_sha256(id, std::string(target.bucket) + "/" + target.key));
}

fs::path Store::existing_upload(const rc_wire_target &target) const {
    fs::path upload = upload_path(target, target.upload_id);
    if (!fs::exists(upload)) {
        throw Refusal(404, "NoSuchUpload", "that key has no such upload");
    }
    return upload;
}

std::string Store::create_upload(const rc_wire_target &target) const {
    check_put(target);
    remove_abandoned();
    std::string id = random_id();
    mkdir(scratch_.c_str(), 0700);
    check(mkdir(upload_path(target, id).c_str(), 0700) == 0, "cannot start the upload");
    return id;
}

std::string Store::complete_upload(const rc_wire_target &target,
                                   const std::vector<Part> &parts) const {
    fs::path upload = existing_upload(target);
    std::string etag = put(target, [&](File &object) {
        for (const Part &part : parts) {
            std::string number = std::to_string(part.number);
            File file(::open((upload / number).c_str(), O_RDONLY));
            if (file.fd() < 0 || unquoted(file.etag()) != unquoted(part.etag)) {
                throw Refusal(400, "InvalidPart", "part " + number + " is missing or has changed");
            }
            append_file(object, file);
        }
    });
    std::error_code left_for_the_sweep;
    fs::remove_all(upload, left_for_the_sweep);
    return etag;
}

void Store::abort_upload(const rc_wire_target &target) const {
    fs::remove_all(existing_upload(target));
}

void Store::remove_abandoned() const {
    std::error_code ignored;
    auto cutoff = fs::file_time_type::clock::now() - ABANDONED_AFTER;
    for (const fs::directory_entry &entry : fs::directory_iterator(scratch_, ignored)) {
        if (entry.last_write_time(ignored) < cutoff) {
            fs::remove_all(entry, ignored);
        }
    }
}
