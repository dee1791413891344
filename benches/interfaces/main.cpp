// Whole requests through each interface beside blocking C calls, and many clients beside a tenth as
// many. The times include the client's calls.
//
//   bench-interfaces dc|v3      which wire the tokens use
#include "ends.h"

#include "../../tests/check.h"
#include "../report.h"

namespace {

constexpr int TURNS = 5;
constexpr size_t USUAL_CLIENTS = 64;

// It counts the requests, so that each run can be checked.
struct Contender {
    Contender(const Load &load, size_t clients) : ends(load, clients) {}

    double microseconds_each(void (*serve)(Ends &, size_t), size_t total) {
        size_t clients = ends.clients.size(), count = std::max<size_t>(total / clients, 1);
        double start = now_us();
        serve(ends, count);
        double each = (now_us() - start) / double(count * clients);
        ends.check_served(requests += count * clients);
        return each;
    }

    Ends ends;
    uint64_t requests = 0;
};

std::string figure(const Load &load, const std::string &what) {
    const char *kind = !load.wire ? "session" : load.wire == RC_TOKEN_DC ? "DC" : "v3";
    return std::string(server_device()) + ": " + kind + (load.op == RC_OP_GET ? " GET " : " PUT ") +
           std::to_string(load.size) + " B, " + what;
}

void compare_interfaces(const Load &load) {
    const std::pair<const char *, void (*)(Ends &, size_t)> others[] = {
        {"C++", serve_from_cpp}, {"a C loop", serve_from_c_loop}, {"Asio", serve_from_asio}};
    Contender one(load, 1);
    size_t total = 20e3 / one.microseconds_each(serve_from_c, 1) + 1;
    total = 20e3 / one.microseconds_each(serve_from_c, total + 20) + 4;
    for (int turn = 0; turn < TURNS; turn++) {
        double blocking = one.microseconds_each(serve_from_c, total);
        for (auto [name, serve] : others) {
            report(figure(load, name + std::string(" / blocking C")).c_str(), "us",
                   one.microseconds_each(serve, total), blocking, LESS_IS_BETTER, 0);
        }
    }
}

void compare_crowds(const Load &load) {
    constexpr size_t TOTAL = 50 * USUAL_CLIENTS;
    Contender one(load, 1), few(load, 16), usual(load, USUAL_CLIENTS), crowd(load, 10 * USUAL_CLIENTS);
    for (int turn = -1; turn < TURNS; turn++) {
        double ours = crowd.microseconds_each(serve_from_asio, TOTAL);
        double baseline = usual.microseconds_each(serve_from_asio, TOTAL);
        double overlapped = few.microseconds_each(serve_from_asio, TOTAL / 4);
        double blocking = one.microseconds_each(serve_from_c, TOTAL / 4);
        if (turn >= 0) {
            report(figure(load, "Asio, 16 clients / blocking C").c_str(), "us", overlapped, blocking,
                   LESS_IS_BETTER, 0);
            report(figure(load, "640 clients / 64").c_str(), "us", ours, baseline, LESS_IS_BETTER,
                   1 / 1.5);
        }
    }
}

} // namespace

int main(int argc, char **argv) {
    CHECK(argc == 2);
    uint32_t token_wire = argv[1] == std::string("dc") ? RC_TOKEN_DC : RC_TOKEN_V3;
    for (uint32_t wire : {0u, token_wire}) {
        for (uint8_t op : {RC_OP_GET, RC_OP_PUT}) {
            for (size_t size : {5003, 300007, 9000011}) {
                compare_interfaces({wire, op, size});
            }
            compare_crowds({wire, op, 5003});
        }
    }
}
