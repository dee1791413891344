#include "store.h"

#include "digest.h"
#include "text.h"
#include <algorithm>
#include <climits>
#include <cstring>
#include <dirent.h>
#include <fcntl.h>
#include <filesystem>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

namespace fs = std::filesystem;

namespace {

constexpr auto ABANDONED_AFTER = std::chrono::hours(24);
constexpr char METADATA_ATTRIBUTE[] = "user.rcgate.metadata";
// O_NONBLOCK keeps a FIFO from holding the thread.
constexpr int READING = O_RDONLY | O_NOFOLLOW | O_NONBLOCK;

File open_in(const File &folder, const std::string &name, int flags = 0) {
    File file(openat(folder.fd(), name.c_str(), READING | flags));
    if (!file && errno == EACCES) {
        throw Refusal(403, "AccessDenied", "the gateway may not open that file");
    }
    check_system(file || errno == ENOENT || errno == ENOTDIR || errno == ELOOP, "cannot open");
    return file;
}

std::optional<struct stat> examine(const File &folder, const std::string &name) {
    struct stat status;
    bool exists = fstatat(folder.fd(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0;
    return exists ? std::optional(status) : std::nullopt;
}

// Whether something other than a file of this type has the name.
bool is_in_the_way(const File &folder, const std::string &name, mode_t type) {
    std::optional<struct stat> status = examine(folder, name);
    return status && (status->st_mode & S_IFMT) != type;
}

bool is_bucket_name(std::string_view name) {
    return !name.empty() && name[0] != '.' && name.size() <= NAME_MAX &&
           name.find_first_of(std::string_view("/\0", 2)) == name.npos;
}

std::vector<std::string_view> names_in(const char *key) {
    std::vector<std::string_view> names = split(key, '/');
    for (std::string_view name : names) {
        if (name.empty() || name == "." || name == "..") {
            throw Refusal(400, "InvalidArgument", "no part of a key may be empty, . or ..");
        }
        if (name.size() > NAME_MAX) {
            throw Refusal(400, "KeyTooLongError", "no part of a key may be over 255 bytes");
        }
    }
    return names;
}

void sync_folder(const std::string &path) {
    File(open(path.c_str(), O_RDONLY | O_DIRECTORY)).sync();
}

void write_durably(const std::string &folder, const std::string &name, std::string_view bytes) {
    File file(open((folder + '/' + name).c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600));
    check_system(bool(file), "cannot store the metadata");
    file.append(bytes);
    file.sync();
    sync_folder(folder);
}

std::string read_if_present(const std::string &path) {
    File file(open(path.c_str(), O_RDONLY));
    check_system(file || errno == ENOENT, "cannot read the metadata");
    return file ? file.read_all() : "";
}

// A folder's name has a slash after it, so that the order is that of the keys.
std::vector<std::string> sorted_names(const File &folder) {
    std::unique_ptr<DIR, int (*)(DIR *)> stream(fdopendir(dup(folder.fd())), closedir);
    check_system(bool(stream), "cannot list a folder");
    std::vector<std::string> names;
    while (dirent *entry = readdir(stream.get())) {
        std::string name = entry->d_name;
        bool is_folder = entry->d_type == DT_UNKNOWN ? !is_in_the_way(folder, name, S_IFDIR)
                                                     : entry->d_type == DT_DIR;
        if (name != "." && name != "..") {
            names.push_back(is_folder ? name + '/' : name);
        }
    }
    std::sort(names.begin(), names.end());
    return names;
}

bool walk(const File &folder, const std::string &path, const std::string &prefix,
          const std::string &after, const Store::Visit &visit) {
    for (std::string &name : sorted_names(folder)) {
        std::string key = path + name;
        if (key.size() >= sizeof Target::key) {
            continue;
        }
        if (name.back() == '/') {
            bool may_match = (key.starts_with(prefix) || prefix.starts_with(key)) &&
                             (key > after || after.starts_with(key));
            name.pop_back();
            File inner = may_match ? open_in(folder, name, O_DIRECTORY) : File();
            if (inner && !walk(inner, key, prefix, after, visit)) {
                return false;
            }
        } else if (key.starts_with(prefix) && key > after) {
            std::optional<struct stat> status = examine(folder, name);
            if (status && S_ISREG(status->st_mode) && !visit(key, FileStatus(*status))) {
                return false;
            }
        }
    }
    return true;
}

} // namespace

// The folder that holds a key's file, which is not open if it does not exist, and the file's name,
// or "" if something is in the way.
struct Store::Place {
    File folder;
    std::string name;

    std::optional<FileStatus> existing() const {
        if (name.empty()) {
            throw Refusal(409, "KeyConflict", "a file, folder or link is in the way of that key");
        }
        std::optional<struct stat> status = examine(folder, name);
        return status ? std::optional(FileStatus(*status)) : std::nullopt;
    }
};

Draft::Draft(const std::string &folder) : path(folder + '/' + random_id()) {
    mkdir(folder.c_str(), 0700);
    file = File(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL, 0666));
    check_system(bool(file), "cannot make a file in the gateway's root");
}

Draft::~Draft() { unlink(path.c_str()); }

Store::Store(const std::string &root)
    : root_(::open(root.c_str(), O_RDONLY | O_DIRECTORY)), scratch_(root + "/.rcgate"),
      metadata_folder_(root + "/.rcgate-metadata") {
    struct statfs volume;
    check_system(root_ && fstatfs(root_.fd(), &volume) == 0, ("cannot serve " + root).c_str());
    file_system_ = volume.f_type;
    remove_abandoned();
}

File Store::open_bucket(const std::string &name) const {
    File folder = is_bucket_name(name) ? open_in(root_, name, O_DIRECTORY) : File();
    if (!folder) {
        throw Refusal(404, "NoSuchBucket", "no folder in the gateway's root has the bucket's name");
    }
    return folder;
}

void Store::create_bucket(const std::string &name) const {
    if (!is_bucket_name(name) || is_in_the_way(root_, name, S_IFDIR)) {
        throw Refusal(400, "InvalidBucketName",
                      "the name starts with a dot, is over 255 bytes, or is a file's or a link's");
    }
    check_system(mkdirat(root_.fd(), name.c_str(), 0777) == 0 || errno == EEXIST,
                 "cannot make the bucket's folder");
    root_.sync();
}

void Store::list(const std::string &bucket, const std::string &prefix, const std::string &after,
                 const Visit &visit) const {
    walk(open_bucket(bucket), "", prefix, after, visit);
}

// Walks one name at a time from the root, so that no key or link can lead out of it.
Store::Place Store::find(const Target &target, bool make_folders) const {
    std::vector<std::string_view> names = names_in(target.key);
    File folder = open_bucket(target.bucket);
    for (size_t depth = 0; depth + 1 < names.size() && folder; depth++) {
        std::string name(names[depth]);
        if (is_in_the_way(folder, name, S_IFDIR)) {
            return {std::move(folder), ""};
        }
        if (make_folders) {
            check_system(mkdirat(folder.fd(), name.c_str(), 0777) == 0 || errno == EEXIST,
                         "cannot make the key's folder");
            // Even if it was there: whoever made it may not have synced yet.
            folder.sync();
        }
        folder = open_in(folder, name, O_DIRECTORY);
    }
    std::string name(names.back());
    bool blocked = is_in_the_way(folder, name, S_IFREG);
    return {std::move(folder), blocked ? "" : name};
}

Object Store::open(const Target &target) const {
    if (target.version_id[0] && strcmp(target.version_id, "null") != 0) {
        throw Refusal(404, "NoSuchVersion", "this gateway keeps no versions");
    }
    Place place = find(target, false);
    File file = place.folder ? open_in(place.folder, place.name) : File();
    if (!file) {
        throw Refusal(404, "NoSuchKey", "no object has that key");
    }
    FileStatus status = file.status();
    std::string metadata = read_metadata(file, status);
    return {std::move(file), status, std::move(metadata)};
}

std::optional<Object> Store::open_cached(const Target &target) const {
    // Elsewhere, as on NFS, even a cached name is opened by asking a server.
    bool is_local = file_system_ == EXT4_SUPER_MAGIC || file_system_ == XFS_SUPER_MAGIC ||
                    file_system_ == BTRFS_SUPER_MAGIC || file_system_ == TMPFS_MAGIC ||
                    file_system_ == OVERLAYFS_SUPER_MAGIC;
    if (!is_local || target.version_id[0] || !is_bucket_name(target.bucket)) {
        return std::nullopt;
    }
    names_in(target.key);
    std::string path = std::string(target.bucket) + '/' + target.key;
    open_how how{READING, 0,
                 RESOLVE_CACHED | RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV};
    File file(syscall(SYS_openat2, root_.fd(), path.c_str(), &how, sizeof how));
    struct stat status;
    if (!file || fstat(file.fd(), &status) != 0 || !S_ISREG(status.st_mode)) {
        return std::nullopt;
    }
    std::string metadata = read_metadata(file, FileStatus(status));
    return Object{std::move(file), FileStatus(status), std::move(metadata)};
}

bool Store::read_cached(const File &file, uint64_t offset, void *to, size_t size) const {
    iovec buffer{to, size};
    int flags = file_system_ == TMPFS_MAGIC ? 0 : RWF_NOWAIT;
    return preadv2(file.fd(), &buffer, 1, offset, flags) == ssize_t(size);
}

std::string Store::read_metadata(const File &file, const FileStatus &status) const {
    char text[4096];
    ssize_t size = fgetxattr(file.fd(), METADATA_ATTRIBUTE, text, sizeof text);
    if (size < 0 && errno == ENOTSUP) {
        return read_if_present(metadata_folder_ + '/' + status.etag());
    }
    check_system(size >= 0 || errno == ENODATA, "cannot read the metadata");
    return std::string(text, std::max<ssize_t>(size, 0));
}

void Store::write_metadata(const File &file, const std::string &metadata) const {
    if (metadata.empty() ||
        fsetxattr(file.fd(), METADATA_ATTRIBUTE, metadata.data(), metadata.size(), 0) == 0) {
        return;
    }
    check_system(errno == ENOTSUP, "cannot store the metadata");
    mkdir(metadata_folder_.c_str(), 0700);
    root_.sync();
    write_durably(metadata_folder_, file.status().etag(), metadata);
}

void Store::check_put(const Target &target, const Precondition &precondition) const {
    std::optional<FileStatus> existing = find(target, false).existing();
    if (target.upload_id[0]) {
        open_upload(target);
    }
    if (precondition) {
        precondition(existing);
    }
}

std::string Store::commit(Draft &draft, const Target &target, const std::string &metadata,
                          const Precondition &precondition) const {
    // A file system's own clock is too coarse to tell two quick writes apart in the etag.
    timespec times[2] = {{0, UTIME_OMIT}, {}};
    clock_gettime(CLOCK_REALTIME, &times[1]);
    futimens(draft.file.fd(), times);
    write_metadata(draft.file, metadata);
    draft.file.sync();

    Place place = target.part_number
                      ? Place{open_upload(target), std::to_string(target.part_number)}
                      : find(target, true);
    // Held open so that its blocks are freed after the lock, and not by the rename.
    File old_file(openat(place.folder.fd(), place.name.c_str(), O_PATH | O_NOFOLLOW));
    std::unique_lock lock(renaming_);
    std::optional<FileStatus> replaced = place.existing();
    precondition(replaced);
    check_system(renameat(AT_FDCWD, draft.path.c_str(), place.folder.fd(), place.name.c_str()) == 0,
                 "cannot store the object");
    lock.unlock();
    place.folder.sync();
    if (replaced) {
        unlink((metadata_folder_ + '/' + replaced->etag()).c_str());
    }
    return draft.file.status().etag();
}

// The name ties an upload to its key, and holds none of the client's text.
std::string Store::upload_path(const Target &target, const std::string &id) const {
    return scratch_ + '/' + hex(hmac_sha256(id, std::string(target.bucket) + '/' + target.key));
}

File Store::open_upload(const Target &target) const {
    File folder(::open(upload_path(target, target.upload_id).c_str(), O_RDONLY | O_DIRECTORY));
    if (!folder && errno == ENOENT) {
        throw Refusal(404, "NoSuchUpload", "that key has no such upload");
    }
    check_system(bool(folder), "cannot open the upload");
    return folder;
}

std::string Store::create_upload(const Target &target, const std::string &metadata) const {
    check_put(target);
    remove_abandoned();
    std::string id = random_id(), folder = upload_path(target, id);
    mkdir(scratch_.c_str(), 0700);
    check_system(mkdir(folder.c_str(), 0700) == 0, "cannot start the upload");
    if (!metadata.empty()) {
        write_durably(folder, "metadata", metadata);
    }
    sync_folder(scratch_);
    root_.sync();
    return id;
}

std::string Store::upload_metadata(const Target &target) const {
    return read_if_present(upload_path(target, target.upload_id) + "/metadata");
}

File Store::open_part(const Target &target, uint32_t number) const {
    return open_in(open_upload(target), std::to_string(number));
}

void Store::remove_upload(const Target &target) const {
    std::error_code left_for_the_sweep;
    fs::remove_all(upload_path(target, target.upload_id), left_for_the_sweep);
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
