/* Transfers carry on in a host that takes signals and forks. */
#include "ends.h"
#include <signal.h>
#include <sys/wait.h>

enum { MOVERS = 2, SESSIONS = 40, SIGNALS = 200, FORKS = 10 };

static rc_server *server;
static atomic_bool done;
static atomic_uint moved, signals_taken, signals_on_foreign_threads;
static _Thread_local volatile sig_atomic_t is_our_thread;

static void take_signal(int number) {
    (void)number;
    ++*(is_our_thread ? &signals_taken : &signals_on_foreign_threads);
}

static void accept_signals(void) {
    is_our_thread = 1;
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
}

/* Each client is new, so devices and connections open and close all the while. */
static void *run_mover(void *owner) {
    accept_signals();
    for (uint64_t dice = (uintptr_t)owner; !done;) {
        struct client client = open_lone_client(MIB);
        for (int session = 0; session < 8; session++, moved++) {
            OK(move_object(server, &client, roll_object(&dice, (uintptr_t)owner, client.size)));
        }
        close_client(&client);
    }
    return NULL;
}

static void start_movers(pthread_t *movers) {
    done = false;
    moved = 0;
    for (uintptr_t mover = 0; mover < MOVERS; mover++) {
        movers[mover] = start_thread(run_mover, (void *)(mover + 1));
    }
}

static void stop_movers(pthread_t *movers) {
    done = true;
    for (int mover = 0; mover < MOVERS; mover++) {
        join_thread(movers[mover]);
    }
}

static void *wait_in_vain(void *queue) {
    accept_signals();
    rc_event event;
    size_t count;
    double start = seconds();
    OK(rc_queue_wait(queue, 200, &event, 1, &count));
    CHECK(count == 0 && seconds() - start >= 0.2);
    return NULL;
}

/* The main thread blocks the signal, so one sent to the process goes to a mover, unless a thread
 * of the library's wrongly takes it. The server's first threads were made with it unblocked. */
static void test_signals(void) {
    struct sigaction without_restart = {.sa_handler = take_signal};
    sigset_t blocked;
    EXPECT(sigaction(SIGUSR1, &without_restart, NULL), 0);
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &blocked, NULL);

    rc_queue *queue;
    pthread_t movers[MOVERS];
    OK(rc_queue_create(&queue));
    pthread_t waiter = start_thread(wait_in_vain, queue);
    start_movers(movers);
    for (; moved < SESSIONS || signals_taken < SIGNALS; pause_us(200)) {
        EXPECT(kill(getpid(), SIGUSR1), 0);
        pthread_kill(movers[signals_taken % MOVERS], SIGUSR1);
        pthread_kill(waiter, SIGUSR1);
    }
    stop_movers(movers);
    join_thread(waiter);
    rc_queue_destroy(queue);
    EXPECT(signals_on_foreign_threads, 0);
}

/* Each child holds copies of our descriptors and pages until the pipe closes. */
static void test_forks(void) {
    int pipe_ends[2], status;
    pid_t children[FORKS];
    pthread_t movers[MOVERS];
    EXPECT(pipe(pipe_ends), 0);
    start_movers(movers);
    for (unsigned child = 0; child < FORKS; child++) {
        CHECK((children[child] = fork()) >= 0);
        if (children[child] == 0) {
            char nothing;
            close(pipe_ends[1]);
            _exit(child % 2 ? 0 : (int)read(pipe_ends[0], &nothing, 1));
        }
        EVENTUALLY(moved >= (child + 1) * SESSIONS / FORKS);
    }
    stop_movers(movers);

    /* A descriptor that we closed but still watch would keep a thread of the library's awake. */
    clock_t before = clock();
    pause_us(500000);
    CHECK(clock() - before < CLOCKS_PER_SEC / 5);

    close(pipe_ends[0]);
    close(pipe_ends[1]);
    for (int child = 0; child < FORKS; child++) {
        CHECK(waitpid(children[child], &status, 0) > 0 && status == 0);
    }
    start_movers(movers);
    EVENTUALLY(moved >= 8);
    stop_movers(movers);
}

int main(void) {
    size_t before = descriptors_and_threads();
    server = open_server(default_limits(), NULL);
    test_signals();
    test_forks();
    CHECK(is_idle(server));
    rc_server_destroy(server);
    EVENTUALLY(descriptors_and_threads() == before);
}
