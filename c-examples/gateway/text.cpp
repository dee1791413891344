#include "text.h"

#include <algorithm>
#include <charconv>

std::string_view trim(std::string_view text) {
    const char *blank = " \t\r\n";
    text.remove_prefix(std::min(text.find_first_not_of(blank), text.size()));
    return text.substr(0, text.find_last_not_of(blank) + 1);
}

std::string lowercase(std::string_view text) {
    std::string lower(text);
    for (char &letter : lower) {
        letter += letter >= 'A' && letter <= 'Z' ? 'a' - 'A' : 0;
    }
    return lower;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
    std::vector<std::string_view> pieces;
    for (size_t end; (end = text.find(separator)) != text.npos; text.remove_prefix(end + 1)) {
        pieces.push_back(text.substr(0, end));
    }
    pieces.push_back(text);
    return pieces;
}

std::pair<std::string_view, std::string_view> split_once(std::string_view text, char separator) {
    size_t at = text.find(separator);
    return {text.substr(0, at), at == text.npos ? "" : text.substr(at + 1)};
}

std::optional<uint64_t> parse_number(std::string_view text, int base) {
    uint64_t number;
    auto [end, error] = std::from_chars(text.begin(), text.end(), number, base);
    return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

std::string hex(std::string_view bytes) {
    const char *digits = "0123456789abcdef";
    std::string text(2 * bytes.size(), '\0');
    char *next = text.data();
    for (unsigned char byte : bytes) {
        *next++ = digits[byte >> 4];
        *next++ = digits[byte & 15];
    }
    return text;
}

std::string percent_encode(std::string_view text, std::string_view also_kept) {
    const char *digits = "0123456789ABCDEF";
    std::string encoded;
    for (unsigned char byte : text) {
        if (std::isalnum(byte) || std::string_view("-._~").find(byte) != text.npos ||
            also_kept.find(byte) != text.npos) {
            encoded += byte;
        } else {
            encoded += {'%', digits[byte >> 4], digits[byte & 15]};
        }
    }
    return encoded;
}

std::string percent_decode(std::string_view text) {
    std::string decoded;
    for (size_t at = 0; at < text.size(); at++) {
        bool is_escape = text[at] == '%' && at + 2 < text.size();
        auto byte = is_escape ? parse_number(text.substr(at + 1, 2), 16) : std::nullopt;
        decoded += byte ? char(*byte) : text[at];
        at += byte ? 2 : 0;
    }
    return decoded;
}

std::string format_time(time_t time, const char *format) {
    tm fields;
    char text[64];
    return {text, gmtime_r(&time, &fields) ? strftime(text, sizeof text, format, &fields) : 0};
}

std::optional<time_t> parse_time(std::string_view text, const char *format) {
    tm fields{};
    std::string terminated(text);
    const char *end = strptime(terminated.c_str(), format, &fields);
    return end && !*end ? std::optional(timegm(&fields)) : std::nullopt;
}

std::string xml_element(const std::string &name, std::string_view text) {
    std::string element = '<' + name + '>';
    for (unsigned char byte : text) {
        if (byte < ' ' || byte == '&' || byte == '<' || byte == '>') {
            element += "&#" + std::to_string(byte) + ';';
        } else {
            element += byte;
        }
    }
    return element + "</" + name + '>';
}

std::vector<std::string_view> xml_contents(std::string_view xml, const std::string &name) {
    std::vector<std::string_view> found;
    std::string open = '<' + name + '>', close = "</" + name + '>';
    for (size_t at = 0, end; (at = xml.find(open, at)) != xml.npos; at = end) {
        at += open.size();
        end = xml.find(close, at);
        if (end != xml.npos) {
            found.push_back(trim(xml.substr(at, end - at)));
        }
    }
    return found;
}
