/* A mutex for a Python object whose state changes while the GIL is released. */
#ifndef LANEWISE_PYTHON_OBJECT_LOCK_H
#define LANEWISE_PYTHON_OBJECT_LOCK_H

#include <Python.h>

#include <pthread.h>
#include <stdbool.h>

/* All zero is unlocked. The GIL protects the fields other than `mutex`. */
typedef struct object_lock {
    pthread_mutex_t mutex;
    unsigned long owner_thread; /* 0 for none */
    unsigned fork_generation;   /* of the process that initialised `mutex` */
} object_lock;

bool object_lock_init(void);

/* Waits with the GIL released. Raises RuntimeError where the wait would never end: if this thread
 * holds the lock, or if the process was forked while another did. */
bool object_lock_acquire(object_lock *lock);
void object_lock_release(object_lock *lock);

#endif
