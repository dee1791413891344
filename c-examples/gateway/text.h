// Small string tools.
#pragma once
#include <cstdint>
#include <ctime>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

std::string_view trim(std::string_view text);
std::string lowercase(std::string_view text);
std::vector<std::string_view> split(std::string_view text, char separator);
// The text on each side of the first separator. With none, the second half is empty.
std::pair<std::string_view, std::string_view> split_once(std::string_view text, char separator);
// Digits and nothing else.
std::optional<uint64_t> parse_number(std::string_view text, int base = 10);

std::string hex(std::string_view bytes);
// Writes all but A-Z a-z 0-9 - . _ ~ and `also_kept` as %XX.
std::string percent_encode(std::string_view text, std::string_view also_kept = "");
std::string percent_decode(std::string_view text);

inline constexpr char HTTP_DATE[] = "%a, %d %b %Y %H:%M:%S GMT";
// Both are in UTC.
std::string format_time(time_t time, const char *format);
std::optional<time_t> parse_time(std::string_view text, const char *format);

// <name>text</name>, with the text escaped.
std::string xml_element(const std::string &name, std::string_view text);
// The contents of each element with this name, still escaped.
std::vector<std::string_view> xml_contents(std::string_view xml, const std::string &name);
