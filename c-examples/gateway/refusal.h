#pragma once
#include <stdexcept>
#include <string>

// Thrown to answer a request with an S3 error.
struct Refusal : std::runtime_error {
    Refusal(int code, std::string name, const std::string &message)
        : std::runtime_error(message), code(code), name(std::move(name)) {}

    int code;
    std::string name;
};
