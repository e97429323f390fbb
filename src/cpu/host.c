#define _GNU_SOURCE
#include "cpu/host.h"

#include "core/integers.h"
#include "cpu/fork.h"
#include "cpu/quota.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#ifdef _OPENMP
#include <omp.h>

/* The largest team that this thread has led. */
static _Thread_local int32_t proven_team = 1;

static void *pass(void *gate) {
    pthread_mutex_lock(gate);
    pthread_mutex_unlock(gate);
    return NULL;
}

/* OpenMP ends the process if it cannot start a thread, as under a cap on memory or on processes. So
 * before a team grows, its new threads are tried out. If some fail, it takes half of the others. */
static int32_t feasible_team(int32_t team) {
    if (team <= proven_team)
        return team;
    pthread_t *threads = malloc((size_t)team * sizeof *threads);
    pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
    int32_t started = 0;
    pthread_mutex_lock(&gate);
    while (threads && proven_team + started < team &&
           pthread_create(&threads[started], NULL, pass, &gate) == 0)
        started++;
    pthread_mutex_unlock(&gate);
    for (int32_t i = 0; i < started; i++)
        pthread_join(threads[i], NULL);
    free(threads);
    return proven_team += proven_team + started == team ? started : started / 2;
}

/* If this library's calls have left the forking thread a pool, the child's other users of OpenMP
 * would hang on it. Their regions run on that thread alone instead. */
static void disable_inherited_pool(void) {
#ifndef KMP_VERSION_MAJOR /* LLVM's runtime starts afresh in a child */
    if (proven_team > 1)
        omp_set_max_active_levels(0);
#endif
}

/* The number of threads that OpenMP starts with; 0 if the environment chose it. */
static int32_t unchosen_threads;

__attribute__((constructor)) static void prepare(void) {
    pthread_atfork(NULL, NULL, disable_inherited_pool);
    unchosen_threads = getenv("OMP_NUM_THREADS") ? 0 : omp_get_max_threads();
}

static int32_t quota;
static void read_quota(void) { quota = lw_cpu_quota(); }

/* If OpenMP has bound this thread, its mask says nothing of the others'. */
static int32_t processors_in_mask(void) {
    cpu_set_t mask;
    if (omp_get_proc_bind() != omp_proc_bind_false || sched_getaffinity(0, sizeof mask, &mask))
        return omp_get_num_procs();
    return CPU_COUNT(&mask);
}

/* The affinity mask may change at any time. Asking for it is a system call, so that is done once in
 * each tick of the clock. */
static int32_t usable_processors(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static _Thread_local struct timespec asked;
    static _Thread_local int32_t processors;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    if (now.tv_nsec != asked.tv_nsec || now.tv_sec != asked.tv_sec) {
        pthread_once(&once, read_quota);
        processors = (int32_t)lw_min(processors_in_mask(), quota);
        asked = now;
    }
    return processors;
}

/* OpenMP knows of no quota, and counts the processors once. Threads that spin at a barrier would
 * use up the time of those that they wait for. */
int32_t lw_default_threads(void) {
    const int32_t threads = omp_get_max_threads();
    return threads == unchosen_threads ? (int32_t)lw_min(threads, usable_processors()) : threads;
}

/* Tasks [first, end), for a team of up to `team` threads. */
typedef struct region {
    int32_t team, first, end;
    void (*task)(void *, int32_t);
    void *argument;
} region;

static void run_region(void *argument) {
    const region r = *(const region *)argument;
    /* The whole team even for few tasks: GNU OpenMP ends the threads that a region leaves out. */
#pragma omp parallel for schedule(static, 1) num_threads(feasible_team(r.team))
    for (int32_t i = r.first; i < r.end; i++)
        r.task(r.argument, i);
}

void lw_default_parallel_for(void *team, int32_t count, void (*task)(void *, int32_t),
                             void *argument) {
    const int32_t threads = *(const int32_t *)team;
    if (!lw_is_forked_thread() || omp_get_level() > 0) { /* a nested region uses no pool */
        run_region(&(region){threads, 0, count, task, argument});
        return;
    }
    region others = {threads - 1, 1, count, task, argument};
    const bool has_proxy = lw_start_on_proxy(run_region, &others);
    for (int32_t i = 0; i < (has_proxy ? 1 : count); i++)
        task(argument, i);
    if (has_proxy)
        lw_wait_for_proxy();
}
#else
int32_t lw_default_threads(void) { return 1; }

void lw_default_parallel_for(void *team, int32_t count, void (*task)(void *, int32_t),
                             void *argument) {
    (void)team;
    for (int32_t i = 0; i < count; i++)
        task(argument, i);
}
#endif

/* A large last level is shared by many cores, or spread over several dies. */
enum { LEAST_CACHE = 4 << 20, MOST_CACHE = 32 << 20 };

static int64_t usable_cache = LEAST_CACHE;

static void measure_cache(void) {
#ifdef _SC_LEVEL3_CACHE_SIZE
    usable_cache = lw_clamp(sysconf(_SC_LEVEL3_CACHE_SIZE), LEAST_CACHE, MOST_CACHE);
#endif
}

/* Other cores and programs leave one thread about half of the shared cache. Several get more, and
 * lose more by going past it, since memory is no quicker for them. */
lw_reach lw_reach_of(int64_t bytes, int32_t workers) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (bytes < LEAST_CACHE / 2)
        return LW_IN_OWN_CACHE;
    pthread_once(&once, measure_cache);
    return bytes < usable_cache / 4 * (workers > 1 ? 3 : 2) ? LW_IN_SHARED_CACHE : LW_IN_MEMORY;
}
