#include "object_lock.h"

static unsigned fork_generation = 1;

static void count_fork(void) { fork_generation++; }

bool object_lock_init(void) {
    if (pthread_atfork(NULL, NULL, count_fork) == 0)
        return true;
    PyErr_NoMemory();
    return false;
}

bool object_lock_acquire(object_lock *lock) {
    unsigned long thread = PyThread_get_thread_ident();
    bool is_stale = lock->fork_generation != fork_generation;
    if (lock->owner_thread && (is_stale || lock->owner_thread == thread)) {
        PyErr_SetString(PyExc_RuntimeError,
                        is_stale ? "is incomplete, as the process was forked during an update"
                                 : "is being updated by this thread; the call is not reentrant");
        return false;
    }
    if (is_stale) {
        pthread_mutex_init(&lock->mutex, NULL);
        lock->fork_generation = fork_generation;
    }
    if (pthread_mutex_trylock(&lock->mutex) != 0) {
        PyThreadState *state = PyEval_SaveThread();
        pthread_mutex_lock(&lock->mutex);
        PyEval_RestoreThread(state);
    }
    lock->owner_thread = thread;
    return true;
}

void object_lock_release(object_lock *lock) {
    lock->owner_thread = 0;
    pthread_mutex_unlock(&lock->mutex);
}
