#include "conditions.h"

#include "text.h"

namespace {

std::optional<time_t> take_date(Request &request, const std::string &name) {
    std::optional<std::string_view> text = request.take(name);
    if (!text) {
        return std::nullopt;
    }
    for (const char *format : {HTTP_DATE, "%A, %d-%b-%y %H:%M:%S GMT", "%a %b %e %H:%M:%S %Y"}) {
        if (std::optional<time_t> time = parse_time(*text, format)) {
            return time;
        }
    }
    throw Refusal(400, "InvalidArgument", name + " is not an HTTP date");
}

bool lists_etag(std::string_view list, const FileStatus &status, bool allow_weak) {
    std::string etag = status.etag();
    for (std::string_view listed : split(list, ',')) {
        listed = trim(listed);
        if (allow_weak && listed.starts_with("W/")) {
            listed.remove_prefix(2);
        }
        if (listed == "*" || unquoted(listed) == unquoted(etag)) {
            return true;
        }
    }
    return false;
}

Refusal unmet(const std::string &name) {
    return {412, "PreconditionFailed", name + " does not hold for the object as it is now"};
}

} // namespace

Conditions Conditions::for_write(Request &request) {
    Conditions conditions;
    conditions.match_ = request.take("if-match");
    conditions.none_match_ = request.take("if-none-match");
    return conditions;
}

Conditions Conditions::for_read(Request &request) {
    Conditions conditions = for_write(request);
    conditions.modified_since_ = take_date(request, "if-modified-since");
    conditions.unmodified_since_ = take_date(request, "if-unmodified-since");
    return conditions;
}

// An etag's condition overrides the date's, as in RFC 9110.
bool Conditions::allow_read(const FileStatus &status) const {
    if (match_ && !lists_etag(*match_, status, false)) {
        throw unmet("If-Match");
    }
    if (!match_ && unmodified_since_ && status.modified.tv_sec > *unmodified_since_) {
        throw unmet("If-Unmodified-Since");
    }
    if (none_match_) {
        return !lists_etag(*none_match_, status, true);
    }
    return !modified_since_ || status.modified.tv_sec > *modified_since_;
}

void Conditions::check_write(const std::optional<FileStatus> &existing) const {
    if (match_ && !existing) {
        throw Refusal(404, "NoSuchKey", "no object has that key, so If-Match cannot hold");
    }
    if (match_ && !lists_etag(*match_, *existing, false)) {
        throw unmet("If-Match");
    }
    if (none_match_ && existing && lists_etag(*none_match_, *existing, true)) {
        throw unmet("If-None-Match");
    }
}

std::string_view unquoted(std::string_view etag) {
    for (std::string_view quote : {"\"", "&quot;", "&#34;", "&#x22;"}) {
        if (etag.size() >= 2 * quote.size() && etag.starts_with(quote) && etag.ends_with(quote)) {
            return etag.substr(quote.size(), etag.size() - 2 * quote.size());
        }
    }
    return etag;
}
