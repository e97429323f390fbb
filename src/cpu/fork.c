#define _GNU_SOURCE
#include "cpu/fork.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static _Thread_local enum { UNKNOWN, FORKED, NOT_FORKED } thread_origin;

/* Only the forked thread starts work on it. */
static struct {
    bool is_running;
    sem_t started, finished;
    void (*run)(void *);
    void *argument;
} proxy;

static void reset_in_child(void) {
    thread_origin = FORKED;
    proxy.is_running = false;
}

__attribute__((constructor)) static void register_fork_handler(void) {
    pthread_atfork(NULL, NULL, reset_in_child);
}

/* Asks Linux, since no handler has run if the library was loaded after the fork. */
static bool read_fork_flag(void) {
    enum { FLAGS_FIELD = 9, PF_FORKNOEXEC = 0x40 };
    char line[256] = "";
    FILE *file = fopen("/proc/self/stat", "re");
    if (!file)
        return false;
    (void)fread(line, 1, sizeof line - 1, file);
    (void)fclose(file);
    const char *separator = strrchr(line, ')'); /* ends the second field, which may have spaces */
    for (int field = 2; separator && field < FLAGS_FIELD; field++)
        separator = strchr(separator + 1, ' ');
    return separator && strtoul(separator, NULL, 10) & PF_FORKNOEXEC;
}

bool lw_is_forked_thread(void) {
    if (thread_origin == UNKNOWN)
        thread_origin = syscall(SYS_gettid) == getpid() && read_fork_flag() ? FORKED : NOT_FORKED;
    return thread_origin == FORKED;
}

/* Spins for some tens of microseconds first, which is what a wake-up would cost. */
static void wait_for(sem_t *semaphore) {
    enum { SPIN_COUNT = 20000 };
    for (int i = 0; i < SPIN_COUNT; i++)
        if (sem_trywait(semaphore) == 0)
            return;
    while (sem_wait(semaphore) != 0) /* interrupted by a signal */
        continue;
}

static void *serve_forked_thread(void *unused) {
    for (;;) {
        wait_for(&proxy.started);
        proxy.run(proxy.argument);
        sem_post(&proxy.finished);
    }
    return unused;
}

bool lw_start_on_proxy(void (*run)(void *), void *argument) {
    if (!proxy.is_running) {
        pthread_t thread;
        if (sem_init(&proxy.started, 0, 0) || sem_init(&proxy.finished, 0, 0) ||
            pthread_create(&thread, NULL, serve_forked_thread, NULL))
            return false;
        pthread_detach(thread);
        proxy.is_running = true;
    }
    proxy.run = run;
    proxy.argument = argument;
    sem_post(&proxy.started);
    return true;
}

void lw_wait_for_proxy(void) { wait_for(&proxy.finished); }
