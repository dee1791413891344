// Objects as files.
//
//     ROOT/BUCKET/KEY               an object; its metadata is the attribute user.rcgate.metadata
//     ROOT/.rcgate-metadata/ETAG    the same, on a file system that has no such attributes
//     ROOT/.rcgate/RANDOM           a draft
//     ROOT/.rcgate/HASH/            a multipart upload: a file for each part's number, and "metadata"
#pragma once
#include "file.h"
#include "message.h"
#include <functional>
#include <mutex>
#include <rcgate.h>

using Target = rc_wire_target;

// One version of an object. It does not change when the key is stored again.
struct Object {
    File file;
    FileStatus status;
    // The header lines that were stored with it.
    std::string metadata;
};

// A file with no key yet. It is removed unless it is committed.
struct Draft {
    explicit Draft(const std::string &folder);
    Draft(const Draft &) = delete;
    ~Draft();

    std::string path;
    File file;
};

// Every method throws a Refusal for a name that it cannot serve, and none follows a symbolic link.
// All but the *_cached ones may wait for the disk. What a method stores is durable when it returns.
class Store {
  public:
    // Sees what a key holds now, and throws to keep it.
    using Precondition = std::function<void(const std::optional<FileStatus> &)>;
    // Returns false to end a listing.
    using Visit = std::function<bool(const std::string &key, const FileStatus &)>;

    explicit Store(const std::string &root);

    File open_bucket(const std::string &name) const;
    void create_bucket(const std::string &name) const;
    // Visits, in order, the keys that start with `prefix` and come after `after`, which `visit` may
    // move on.
    void list(const std::string &bucket, const std::string &prefix, const std::string &after,
              const Visit &visit) const;

    Object open(const Target &) const;
    // These two give up unless the kernel has the answer in memory.
    std::optional<Object> open_cached(const Target &) const;
    bool read_cached(const File &, uint64_t offset, void *to, size_t size) const;

    // Throws what commit() would, before any data has moved.
    void check_put(const Target &, const Precondition & = {}) const;
    const std::string &drafts_folder() const { return scratch_; }
    // Makes a draft the object or the part, whole or not at all. Returns its etag.
    std::string commit(Draft &, const Target &, const std::string &metadata,
                       const Precondition &) const;

    // Returns the upload's id.
    std::string create_upload(const Target &, const std::string &metadata) const;
    std::string upload_metadata(const Target &) const;
    // It is not open if there is no such part.
    File open_part(const Target &, uint32_t number) const;
    void remove_upload(const Target &) const;

  private:
    struct Place;

    Place find(const Target &, bool make_folders) const;
    std::string read_metadata(const File &, const FileStatus &) const;
    void write_metadata(const File &, const std::string &metadata) const;
    std::string upload_path(const Target &, const std::string &id) const;
    File open_upload(const Target &) const;
    void remove_abandoned() const;

    File root_;
    std::string scratch_, metadata_folder_;
    long file_system_;
    // Makes a precondition and its rename one step.
    mutable std::mutex renaming_;
};
