#include "digest.h"

#include "text.h"
#include <boost/crc.hpp>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <rcgate.h>
#include <stdexcept>
#include <zlib.h>

namespace {

uint8_t *bytes_of(std::string &text) { return reinterpret_cast<uint8_t *>(text.data()); }

const uint8_t *bytes_of(std::string_view text) {
    return reinterpret_cast<const uint8_t *>(text.data());
}

void check_crypto(bool succeeded) {
    if (!succeeded) {
        throw std::runtime_error("OpenSSL failed");
    }
}

// Looking an algorithm up takes longer than hashing a request, so it is done once.
const EVP_MD *hash_function(Digest::Algorithm algorithm) {
    static const EVP_MD *const functions[] = {EVP_MD_fetch(nullptr, "MD5", nullptr),
                                              EVP_MD_fetch(nullptr, "SHA1", nullptr),
                                              EVP_MD_fetch(nullptr, "SHA256", nullptr)};
    return functions[algorithm];
}

auto make_hmac() {
    static EVP_MAC *const hmac = EVP_MAC_fetch(nullptr, "HMAC", nullptr);
    std::unique_ptr<EVP_MAC_CTX, void (*)(EVP_MAC_CTX *)> context(EVP_MAC_CTX_new(hmac),
                                                                  EVP_MAC_CTX_free);
    char name[] = "SHA256";
    OSSL_PARAM settings[] = {OSSL_PARAM_construct_utf8_string("digest", name, 0), OSSL_PARAM_END};
    check_crypto(context && EVP_MAC_CTX_set_params(context.get(), settings));
    return context;
}

uint64_t crc64nvme(uint64_t before, std::string_view bytes) {
    uint64_t crc = 0;
    rc_wire_checksum(bytes.data(), bytes.size(), &crc);
    rc_checksum_combine(before, crc, bytes.size(), &crc);
    return crc;
}

// The state is Boost's remainder, inverted so that it starts at 0.
using Crc32c = boost::crc_optimal<32, 0x1edc6f41, 0xffffffff, 0xffffffff, true, true>;

uint32_t crc32c(uint32_t state, std::string_view bytes) {
    Crc32c crc(~state);
    crc.process_bytes(bytes.data(), bytes.size());
    return ~crc.get_interim_remainder();
}

} // namespace

Digest::Digest(Algorithm algorithm) : algorithm_(algorithm), hash_(nullptr, EVP_MD_CTX_free) {
    if (algorithm <= SHA256) {
        hash_.reset(EVP_MD_CTX_new());
        check_crypto(hash_ && EVP_DigestInit_ex(hash_.get(), hash_function(algorithm), nullptr));
    }
}

void Digest::update(std::string_view bytes) {
    if (bytes.empty()) {
        return;
    }
    switch (algorithm_) {
    case CRC32: crc_ = crc32_z(crc_, bytes_of(bytes), bytes.size()); break;
    case CRC32C: crc_ = crc32c(crc_, bytes); break;
    case CRC64NVME: crc_ = crc64nvme(crc_, bytes); break;
    default: check_crypto(EVP_DigestUpdate(hash_.get(), bytes.data(), bytes.size()));
    }
}

std::string Digest::finish() {
    std::string digest;
    if (hash_) {
        digest.resize(EVP_MD_get_size(hash_function(algorithm_)));
        check_crypto(EVP_DigestFinal_ex(hash_.get(), bytes_of(digest), nullptr));
        return digest;
    }
    uint64_t crc = algorithm_ == CRC32C ? Crc32c(~uint32_t(crc_)).checksum() : crc_;
    for (int shift = algorithm_ == CRC64NVME ? 56 : 24; shift >= 0; shift -= 8) {
        digest += char(crc >> shift);
    }
    return digest;
}

std::string sha256(std::string_view bytes) {
    Digest hash(Digest::SHA256);
    hash.update(bytes);
    return hash.finish();
}

std::string hmac_sha256(std::string_view key, std::string_view bytes) {
    thread_local auto context = make_hmac();
    std::string digest(32, '\0');
    // A null key would mean the one from last time.
    check_crypto(EVP_MAC_init(context.get(), bytes_of(key.empty() ? "" : key), key.size(), nullptr) &&
                 EVP_MAC_update(context.get(), bytes_of(bytes), bytes.size()) &&
                 EVP_MAC_final(context.get(), bytes_of(digest), nullptr, digest.size()));
    return digest;
}

std::string base64(std::string_view bytes) {
    std::string text(bytes.size() / 3 * 4 + 5, '\0');
    text.resize(EVP_EncodeBlock(bytes_of(text), bytes_of(bytes), bytes.size()));
    return text;
}

bool secrets_match(std::string_view left, std::string_view right) {
    return left.size() == right.size() && CRYPTO_memcmp(left.data(), right.data(), left.size()) == 0;
}

std::string random_id() {
    std::string bytes(16, '\0');
    check_crypto(RAND_bytes(bytes_of(bytes), bytes.size()) == 1);
    return hex(bytes);
}
