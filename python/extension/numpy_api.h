/* NumPy's C API as of 1.26, with one table of functions for the whole module.
 *
 * Count references to descriptors with Py_IncRef and Py_DecRef. Newer releases make them immortal,
 * which the macros of Python 3.11 do not know: the count would drift until it wrapped.
 */
#ifndef LANEWISE_PYTHON_NUMPY_API_H
#define LANEWISE_PYTHON_NUMPY_API_H

#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_1_25_API_VERSION
#define NPY_TARGET_VERSION NPY_1_25_API_VERSION /* 1.26 added nothing */
#define PY_ARRAY_UNIQUE_SYMBOL lanewise_numpy_api
#ifndef DEFINE_NUMPY_API
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#endif
