#include "text.h"

#include <algorithm>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <stdexcept>

namespace {

unsigned char *writable(std::string &text) { return reinterpret_cast<unsigned char *>(&text[0]); }

void check(bool succeeded) {
    if (!succeeded) {
        throw std::runtime_error("OpenSSL failed");
    }
}

} // namespace

Sha256::Sha256() : state_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
    check(state_ && EVP_DigestInit(state_.get(), EVP_sha256()));
}

void Sha256::update(std::string_view bytes) {
    check(EVP_DigestUpdate(state_.get(), bytes.data(), bytes.size()));
}

std::string Sha256::finish() {
    std::string digest(32, '\0');
    check(EVP_DigestFinal(state_.get(), writable(digest), nullptr));
    return digest;
}

std::string sha256(std::string_view bytes) {
    Sha256 hash;
    hash.update(bytes);
    return hash.finish();
}

std::string hmac_sha256(std::string_view key, std::string_view bytes) {
    std::string digest(32, '\0');
    check(HMAC(EVP_sha256(), key.data(), key.size(),
               reinterpret_cast<const unsigned char *>(bytes.data()), bytes.size(),
               writable(digest), nullptr));
    return digest;
}

std::string hex(std::string_view bytes) {
    const char *digits = "0123456789abcdef";
    std::string text;
    for (unsigned char byte : bytes) {
        text += {digits[byte >> 4], digits[byte & 15]};
    }
    return text;
}

std::string random_id() {
    std::string bytes(16, '\0');
    check(RAND_bytes(writable(bytes), bytes.size()) == 1);
    return hex(bytes);
}

std::string trim(std::string_view text) {
    const char *blank = " \t\r\n";
    text.remove_prefix(std::min(text.find_first_not_of(blank), text.size()));
    return std::string(text.substr(0, text.find_last_not_of(blank) + 1));
}

std::string lowercase(std::string text) {
    for (char &letter : text) {
        letter = std::tolower(static_cast<unsigned char>(letter));
    }
    return text;
}

std::vector<std::string> split(std::string_view text, char separator) {
    std::vector<std::string> pieces(1);
    for (char letter : text) {
        if (letter == separator) {
            pieces.emplace_back();
        } else {
            pieces.back() += letter;
        }
    }
    return pieces;
}

std::string xml_element(const std::string &name, std::string_view text) {
    std::string element = "<" + name + ">";
    for (unsigned char byte : text) {
        bool special = byte < ' ' || byte == '&' || byte == '<' || byte == '>';
        element += special ? "&#" + std::to_string(byte) + ";" : std::string(1, byte);
    }
    return element + "</" + name + ">";
}
