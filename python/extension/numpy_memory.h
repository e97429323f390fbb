/* NumPy arrays that start on a cache line, yet own their memory like any other. */
#ifndef LANEWISE_PYTHON_NUMPY_MEMORY_H
#define LANEWISE_PYTHON_NUMPY_MEMORY_H

#include "numpy_api.h"

#include <stdbool.h>

bool numpy_memory_init(void);

/* An uninitialised array with dense `strides`, in bytes. It is aligned if it is large. */
PyObject *new_numpy_array(PyArray_Descr *descr, int rank, const npy_intp *shape,
                          const npy_intp *strides, size_t bytes);

#endif
