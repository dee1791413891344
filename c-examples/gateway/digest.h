// Hashes and CRCs. Every result is raw bytes.
#pragma once
#include <cstdint>
#include <memory>
#include <openssl/types.h>
#include <string>
#include <string_view>

class Digest {
  public:
    enum Algorithm { MD5, SHA1, SHA256, CRC32, CRC32C, CRC64NVME };

    explicit Digest(Algorithm);
    void update(std::string_view bytes);
    // Call it once. A CRC is big-endian.
    std::string finish();

  private:
    Algorithm algorithm_;
    std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX *)> hash_;
    uint64_t crc_ = 0;
};

std::string sha256(std::string_view bytes);
std::string hmac_sha256(std::string_view key, std::string_view bytes);
std::string base64(std::string_view bytes);
// Its time does not depend on where they differ.
bool secrets_match(std::string_view left, std::string_view right);
// 32 hex digits.
std::string random_id();
