/* rcgate-copy: a file to or from a gateway. rdma.c and token.c are the part that talks to rcgate. */
#include "job.h"

#include <getopt.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static const char USAGE[] =
    "usage: rcgate-copy [--device NAME] [--wire v2|v3|dc] SRC DST\n"
    "\n"
    "One of SRC and DST is a file, and the other is http://HOST:PORT/bucket/key.\n"
    "  --device  an RDMA device (the first by default), soft, or none for plain HTTP\n"
    "  --wire    v2 for hipobj-rc-v2 sessions (the default), or v3 or dc for memory tokens\n"
    "\n"
    "Requests are signed with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION.\n";

static _Noreturn void misuse(const char *fault) {
    fprintf(stderr, "rcgate-copy: %s\n\n%s", fault, USAGE);
    exit(2);
}

/* In any case, and with any white space around it. */
static bool is_word(const char *typed, const char *wanted) {
    char word[8], more;
    return typed && sscanf(typed, "%7s %c", word, &more) == 1 && strcasecmp(word, wanted) == 0;
}

static uint32_t read_wire(const char *typed) {
    if (is_word(typed, "v3")) {
        return RC_TOKEN_V3;
    }
    if (is_word(typed, "dc")) {
        return RC_TOKEN_DC;
    }
    if (!is_word(typed, "v2")) {
        misuse("--wire must be v2, v3 or dc");
    }
    return 0;
}

/* Returns the device's name, or NULL if none is given. */
static const char *read_options(int argc, char **argv, Job *job) {
    const struct option known[] = {
        {"device", 1, 0, 'd'}, {"wire", 1, 0, 'w'}, {"help", 0, 0, 'h'}, {0}};
    const char *device = NULL;
    for (int letter; (letter = getopt_long(argc, argv, "h", known, NULL)) != -1;) {
        switch (letter) {
        case 'd': device = optarg; break;
        case 'w': job->token_wire = read_wire(optarg); break;
        case 'h': exit(fputs(USAGE, stdout) < 0);
        default: misuse("the options are not understood");
        }
    }
    if (argc - optind != 2) {
        misuse("it takes SRC and DST; put a name with spaces in quotes");
    }
    return device;
}

/* The first signal lets the job clean up, and a second ends it. */
static void interrupt(int signal) {
    (void)signal;
    interrupted = true;
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    static Job job;
    const char *device = read_options(argc, argv, &job);
    const char *from = argv[optind], *to = argv[optind + 1];
    bool uploads = is_url(to);
    if (uploads == is_url(from)) {
        misuse("exactly one of SRC and DST must be an http:// URL");
    }
    const char *fault = read_url(uploads ? to : from, &job.url);
    if (fault) {
        misuse(fault);
    }

    /* With no SA_RESTART, a signal also ends a wait for a pipe. */
    struct sigaction once = {.sa_handler = interrupt, .sa_flags = SA_RESETHAND};
    sigaction(SIGINT, &once, NULL);
    sigaction(SIGTERM, &once, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    curl_global_init(CURL_GLOBAL_DEFAULT);

    bool copied = http_open(&job.http, job.url.origin) &&
                  (is_word(device, "none") || (job.device = open_device(device)) ||
                   fail(&job.http, "%s", rc_last_error()));
    double start = seconds();
    copied = copied && (uploads ? upload(&job, from) : download(&job, to));
    double taken = seconds() - start;
    if (copied) {
        fprintf(job.fills_standard_output ? stderr : stdout,
                "%" PRIu64 " bytes over %s in %.3f s, %.1f MB/s\n", job.size,
                job.device && !job.fell_back ? "RDMA" : "plain HTTP", taken, job.size / taken / 1e6);
    } else {
        fprintf(stderr, "rcgate-copy: %s\n", job.http.error);
    }
    rc_device_destroy(job.device);
    http_close(&job.http);
    return copied ? 0 : 1;
}
