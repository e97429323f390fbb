/* A child's first threaded call must not wait for threads that the fork left behind, and the
 * parent's threads must not notice the fork. */
#define _GNU_SOURCE
#include "calls.h"

#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CALL = 1, SECONDS = 60 };

static lw_context two_threads = LW_CONTEXT_INIT;
static float *x, *expected;
static _Atomic int calls_made;
static _Atomic bool stop;

static int count_host_threads(void) {
    int count = 0;
#pragma omp parallel num_threads(2) reduction(+ : count)
    count++;
    return count;
}

/* The child does the same in its turn, for some generations. After `has_called`, the pool that it
 * inherits may be the library's doing, so its own use of OpenMP must not hang either. */
static bool child_goes_on(int generations, bool has_called) {
    const pid_t child = fork();
    if (child == 0) {
        alarm(SECONDS);
        _exit(!gives(expected, CALL, &two_threads, x, guarded(OUT_BYTES)) ||
              (has_called && count_host_threads() == 0) ||
              (generations > 1 && !child_goes_on(generations - 1, has_called)));
    }
    int status = -1;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

static void *keep_calling(void *out) {
    while (!stop) {
        CHECK(gives(expected, CALL, &two_threads, x, out));
        calls_made++;
    }
    return NULL;
}

typedef struct thread_state {
    pid_t id;
    cpu_set_t affinity;
} thread_state;

static void read_host_threads(thread_state states[2]) {
#pragma omp parallel num_threads(2)
    {
        thread_state *state = &states[omp_get_thread_num()];
        state->id = gettid();
        CHECK(sched_getaffinity(0, sizeof state->affinity, &state->affinity) == 0);
    }
}

/* Pins thread i to the i-th allowed processor, or to the only one. */
static void pin_host_threads(void) {
#pragma omp parallel num_threads(2)
    {
        cpu_set_t mask;
        CHECK(sched_getaffinity(0, sizeof mask, &mask) == 0);
        size_t cpu = 0;
        for (int skipped = omp_get_thread_num() % CPU_COUNT(&mask);; cpu++)
            if (CPU_ISSET(cpu, &mask) && skipped-- == 0)
                break;
        CPU_ZERO(&mask);
        CPU_SET(cpu, &mask);
        CHECK(sched_setaffinity(0, sizeof mask, &mask) == 0);
    }
}

static void test_parent_is_unchanged(bool has_called) {
    thread_state before[2] = {{0}}, after[2] = {{0}};
    read_host_threads(before);
    CHECK(child_goes_on(2, has_called));
    read_host_threads(after);
    for (int i = 0; i < 2; i++)
        CHECK(before[i].id == after[i].id && CPU_EQUAL(&before[i].affinity, &after[i].affinity));
}

int main(void) {
    lw_context one_thread = LW_CONTEXT_INIT;
    one_thread.threads = 1;
    two_threads.threads = 2;
    x = random_floats(CALL_SIZE);
    expected = guarded(OUT_BYTES);
    pin_host_threads();
    CHECK_OK(make_call(CALL, &one_thread, x, expected));
    test_parent_is_unchanged(false);

    pthread_t other;
    if (CHECK(pthread_create(&other, NULL, keep_calling, guarded(OUT_BYTES)) == 0)) {
        while (calls_made == 0)
            usleep(100);
        for (int i = 0; i < 8; i++)
            CHECK(child_goes_on(1, false));
        stop = true;
        pthread_join(other, NULL);
    }
    CHECK(gives(expected, CALL, &two_threads, x, guarded(OUT_BYTES)));
    test_parent_is_unchanged(true);
    return finish();
}
