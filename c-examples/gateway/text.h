// Hashes and small string tools.
#pragma once
#include <memory>
#include <openssl/evp.h>
#include <string>
#include <string_view>
#include <vector>

class Sha256 {
  public:
    Sha256();
    void update(std::string_view bytes);
    std::string finish();

  private:
    std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> state_;
};

std::string sha256(std::string_view bytes);
std::string hmac_sha256(std::string_view key, std::string_view bytes);
std::string hex(std::string_view bytes);
// 32 hex digits.
std::string random_id();

std::string trim(std::string_view text);
std::string lowercase(std::string text);
std::vector<std::string> split(std::string_view text, char separator);
// <name>text</name>, with the text escaped.
std::string xml_element(const std::string &name, std::string_view text);
