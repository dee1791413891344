/* rcgate-copy: a file to or from a hipobj-rc-v2 gateway. rdma.c is the part that talks to rcgate.
 */
#include "job.h"

#include <getopt.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static const char USAGE[] =
    "usage: rcgate-copy [--device NAME] SRC DST\n"
    "\n"
    "One of SRC and DST is a file, and the other is http://HOST:PORT/bucket/key.\n"
    "  --device  an RDMA device (the first by default), soft, or none for plain HTTP\n"
    "\n"
    "Requests are signed with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION.\n";

static _Noreturn void misuse(const char *fault) {
    fprintf(stderr, "rcgate-copy: %s\n\n%s", fault, USAGE);
    exit(2);
}

/* Returns the device's name, or NULL if none is given. */
static const char *read_options(int argc, char **argv) {
    const struct option known[] = {{"device", 1, 0, 'd'}, {"help", 0, 0, 'h'}, {0}};
    const char *device = NULL;
    for (int letter; (letter = getopt_long(argc, argv, "h", known, NULL)) != -1;) {
        if (letter == 'h') {
            exit(fputs(USAGE, stdout) < 0);
        }
        if (letter != 'd') {
            misuse("the options are not understood");
        }
        device = optarg;
    }
    if (argc - optind != 2) {
        misuse("it takes SRC and DST; put a name with spaces in quotes");
    }
    return device;
}

static bool is_none(const char *device) {
    char word[6];
    return device && sscanf(device, "%5s", word) == 1 && strcasecmp(word, "none") == 0;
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
    const char *device = read_options(argc, argv), *from = argv[optind], *to = argv[optind + 1];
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
                  (is_none(device) || (job.device = open_device(device)) ||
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
