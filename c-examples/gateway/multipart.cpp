#include "objects.h"
#include "operations.h"
#include "text.h"

namespace {

struct Part {
    uint32_t number;
    std::string_view etag;
    Checksums checksums;
};

size_t count_part_tags(std::string_view xml) {
    size_t count = 0;
    for (size_t at = 0; (at = xml.find("<Part", at)) != xml.npos; at++) {
        count += !xml.substr(at).starts_with("<PartNumber");
    }
    return count;
}

std::vector<Part> read_parts(std::string_view xml) {
    Refusal malformed(400, "MalformedXML", "list each Part with its PartNumber and its ETag");
    std::vector<Part> parts;
    for (std::string_view listed : xml_contents(xml, "Part")) {
        auto numbers = xml_contents(listed, "PartNumber"), etags = xml_contents(listed, "ETag");
        if (numbers.size() != 1 || etags.size() != 1) {
            throw malformed;
        }
        Part part{read_part_number(numbers[0]), etags[0], Checksums()};
        if (!parts.empty() && part.number <= parts.back().number) {
            throw Refusal(400, "InvalidPartOrder", "the parts are not in ascending order");
        }
        for (std::string algorithm : {"CRC32", "CRC32C", "CRC64NVME", "SHA1", "SHA256"}) {
            if (auto values = xml_contents(listed, "Checksum" + algorithm); !values.empty()) {
                part.checksums.expect("x-amz-checksum-" + lowercase(algorithm), values[0]);
            }
        }
        parts.push_back(std::move(part));
    }
    // A Part that could not be read must not be left out of the object.
    if (parts.empty() || parts.size() != count_part_tags(xml)) {
        throw malformed;
    }
    return parts;
}

void append_part(File &object, const File &file, Checksums &of_part, Checksums &of_object) {
    if (of_part.empty() && of_object.empty()) {
        return object.append(file);
    }
    std::string buffer;
    for (uint64_t done = 0, size = file.status().size; done < size; done += buffer.size()) {
        buffer.resize(std::min<uint64_t>(size - done, 256 << 10));
        file.read(done, buffer.data(), buffer.size());
        of_part.update(buffer);
        of_object.update(buffer);
        object.append(buffer);
    }
    of_part.verify();
    of_object.end_part();
}

std::string name_elements(const Target &target) {
    return xml_element("Bucket", target.bucket) + xml_element("Key", target.key);
}

// The type that an upload was created with is not kept, and some SDKs do not give it again.
Checksums::Scope take_checksum_type(Request &request) {
    std::optional<std::string_view> type = request.take("x-amz-checksum-type");
    if (!type) {
        return Checksums::EITHER;
    }
    if (lowercase(*type) != "composite" && lowercase(*type) != "full_object") {
        throw Refusal(400, "InvalidRequest", "x-amz-checksum-type is COMPOSITE or FULL_OBJECT");
    }
    return lowercase(*type) == "composite" ? Checksums::PARTS : Checksums::BYTES;
}

} // namespace

void create_upload(const Store &store, Request &request, Response &response) {
    Target target = target_of(request);
    std::string metadata = take_metadata(request);
    request.take_if("x-amz-checksum-algorithm", {"crc32", "crc32c", "crc64nvme", "sha1", "sha256"});
    take_checksum_type(request);
    request.refuse_untaken();
    std::string id = store.create_upload(target, metadata);
    response.set_xml("InitiateMultipartUploadResult",
                     name_elements(target) + xml_element("UploadId", id));
}

void complete_upload(const Store &store, Request &request, std::string_view body,
                     Response &response) {
    Target target = target_of(request);
    Conditions conditions = Conditions::for_write(request);
    auto precondition = [&](auto &existing) { conditions.check_write(existing); };
    Checksums checksums(take_checksum_type(request));
    checksums.take_stated(request);
    std::optional<std::string_view> size = request.take("x-amz-mp-object-size");
    request.refuse_untaken();
    std::vector<Part> parts = read_parts(body);
    // Read now, since a client's retry may complete the upload and remove it meanwhile.
    std::string metadata = store.upload_metadata(target);
    store.check_put(target, precondition);

    Draft draft(store.drafts_folder());
    for (Part &part : parts) {
        File file = store.open_part(target, part.number);
        if (!file || unquoted(file.status().etag()) != unquoted(part.etag)) {
            throw Refusal(400, "InvalidPart",
                          "part " + std::to_string(part.number) + " is missing or has changed");
        }
        append_part(draft.file, file, part.checksums, checksums);
    }
    checksums.verify();
    if (size && parse_number(*size) != draft.file.status().size) {
        throw Refusal(400, "InvalidRequest", "x-amz-mp-object-size is not the size of the parts");
    }
    std::string etag = store.commit(draft, target, metadata, precondition);
    store.remove_upload(target);
    response.set_xml("CompleteMultipartUploadResult",
                     name_elements(target) + xml_element("ETag", etag));
}

void abort_upload(const Store &store, Request &request, Response &response) {
    Target target = target_of(request);
    request.refuse_untaken();
    // Throws if there is no such upload.
    store.open_part(target, 1);
    store.remove_upload(target);
    response.status = 204;
}
