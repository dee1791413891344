// rcgate-gateway: a folder served over hipobj-rc-v2, memory tokens and a little plain S3. rdma.h
// is the part that talks to rcgate.
#include "digest.h"
#include "plain.h"
#include "rdma.h"
#include "text.h"
#include <csignal>
#include <getopt.h>

namespace {

const char USAGE[] =
    "usage: rcgate-gateway --root DIR [--listen HOST:PORT] [--device NAME] [--timeout SECONDS]\n"
    "\n"
    "  --root     the folder to serve; each subfolder is a bucket\n"
    "  --listen   127.0.0.1:9000 by default; port 0 takes a free one\n"
    "  --device   an RDMA device (the first by default), soft, or none for plain HTTP only\n"
    "  --timeout  how long to wait for a client, and for sessions on SIGTERM; 30 by default\n"
    "\n"
    "Requests must be signed with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.\n";

struct Options {
    std::string root, device, host = "127.0.0.1";
    int port = 9000, timeout = 30;
};

int number(const std::string &what, std::string_view typed, int least, int most) {
    std::string text(trim(typed));
    char *end;
    long value = strtol(text.c_str(), &end, 10);
    if (text.empty() || *end || value < least || value > most) {
        throw std::invalid_argument(what + " must be a number from " + std::to_string(least) +
                                    " to " + std::to_string(most) + ", not \"" + text + "\"");
    }
    return value;
}

// HOST:PORT, [IPV6]:PORT, :PORT or PORT.
void read_address(const std::string &text, Options &options) {
    size_t colon = text.rfind(':');
    options.port = number("the port in --listen", text.substr(colon + 1), 0, 65535);
    std::string host(trim(colon == text.npos ? "" : text.substr(0, colon)));
    if (host.size() > 2 && host[0] == '[') {
        host = host.substr(1, host.size() - 2);
    }
    if (!host.empty()) {
        options.host = host;
    }
}

Options read_options(int argc, char **argv) {
    const option known[] = {{"root", 1, 0, 'r'},    {"listen", 1, 0, 'l'}, {"device", 1, 0, 'd'},
                            {"timeout", 1, 0, 't'}, {"help", 0, 0, 'h'},   {}};
    Options options;
    for (int letter; (letter = getopt_long(argc, argv, "h", known, nullptr)) != -1;) {
        switch (letter) {
        case 'r': options.root = optarg; break;
        case 'l': read_address(optarg, options); break;
        case 'd': options.device = trim(optarg); break;
        case 't': options.timeout = number("--timeout", optarg, 1, 86400); break;
        case 'h': fputs(USAGE, stdout); exit(0);
        default: throw std::invalid_argument("the options are not understood");
        }
    }
    if (optind < argc) {
        throw std::invalid_argument(argv[optind] + std::string(" is not an option"));
    }
    if (options.root.empty()) {
        throw std::invalid_argument("--root is needed");
    }
    if (lowercase(options.device) == "none") {
        options.device = "none";
    }
    return options;
}

std::string required_variable(const std::string &name) {
    const char *value = getenv(name.c_str());
    if (!value || trim(value).empty()) {
        throw std::invalid_argument(name + " is not set");
    }
    return std::string(trim(value));
}

Task<> answer(Exchange &exchange, const Credentials &credentials, rc_principal_id who, Disk &disk,
              Rdma &rdma) {
    Signature signature(credentials, exchange.request);
    co_await authenticate(exchange, signature);
    if (exchange.request.method == "GET" && exchange.request.path == "/.rcgate/metrics") {
        exchange.request.refuse_untaken();
        exchange.response.set("Content-Type", "text/plain");
        exchange.response.body = rdma.metrics();
        co_return;
    }
    bool is_answered = co_await rdma.serve(exchange, signature, who);
    if (!is_answered) {
        co_await serve_plain(disk, exchange, signature);
    }
}

void serve(const Options &options) {
    Credentials credentials{required_variable("AWS_ACCESS_KEY_ID"),
                            required_variable("AWS_SECRET_ACCESS_KEY")};
    rc_principal_id who;
    memcpy(who.id, sha256(credentials.access_key).data(), sizeof who.id);

    // Blocked before any thread starts, so that only sigwait sees them.
    sigset_t stops;
    sigemptyset(&stops);
    sigaddset(&stops, SIGTERM);
    sigaddset(&stops, SIGINT);
    pthread_sigmask(SIG_BLOCK, &stops, nullptr);
    // A lost client and a file over `ulimit -f` fail one request.
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);

    Store store(options.root);
    Disk disk(store);
    HttpServer http(disk, std::chrono::seconds(options.timeout));
    Rdma rdma(disk, http, options.device, options.timeout * 1000);
    int port = http.start(options.host, options.port, [&](Exchange &exchange) {
        return answer(exchange, credentials, who, disk, rdma);
    });
    bool ipv6 = options.host.find(':') != options.host.npos;
    printf(ipv6 ? "listening on http://[%s]:%d\n" : "listening on http://%s:%d\n",
           options.host.c_str(), port);
    fflush(stdout);

    int received;
    sigwait(&stops, &received);
    // HTTP stays up meanwhile: an open session has yet to send its READY.
    uint32_t cancelled = rdma.drain(options.timeout * 1000);
    http.stop();
    disk.stop();
    printf("stopped; sessions cancelled: %u\n", cancelled);
}

} // namespace

int main(int argc, char **argv) {
    try {
        serve(read_options(argc, argv));
        return 0;
    } catch (const std::invalid_argument &misuse) {
        fprintf(stderr, "rcgate-gateway: %s\n\n%s", misuse.what(), USAGE);
        return 2;
    } catch (const std::exception &fault) {
        fprintf(stderr, "rcgate-gateway: %s\n", fault.what());
        return 1;
    }
}
