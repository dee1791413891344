#include "disk.h"

#include <boost/asio/post.hpp>
#include <boost/asio/use_awaitable.hpp>

namespace asio = boost::asio;

Task<> Disk::run(std::function<void()> work) {
    auto initiate = [this](auto resume, std::function<void()> job) {
        asio::post(threads_, [resume = std::move(resume), job = std::move(job)]() mutable {
            std::exception_ptr failure;
            try {
                job();
            } catch (...) {
                failure = std::current_exception();
            }
            auto caller = resume.get_executor();
            asio::post(caller, [resume = std::move(resume), failure = std::move(failure)]() mutable {
                resume(failure);
            });
        });
    };
    return asio::async_initiate<const asio::use_awaitable_t<> &, void(std::exception_ptr)>(
        initiate, asio::use_awaitable, std::move(work));
}

Task<Object> Disk::open(const Target &target) {
    std::optional<Object> object = store.open_cached(target);
    if (!object) {
        co_await run([&] { object = store.open(target); });
    }
    co_return std::move(*object);
}

Task<> Disk::read(const File &file, uint64_t offset, void *to, size_t size) {
    if (size > SMALL || !store.read_cached(file, offset, to, size)) {
        co_await run([&] { file.read(offset, to, size); });
    }
}
