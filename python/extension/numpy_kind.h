/* NumPy's types, which device arrays share. */
#ifndef LANEWISE_PYTHON_NUMPY_KIND_H
#define LANEWISE_PYTHON_NUMPY_KIND_H

#include "numpy_api.h"

#include "array_kind.h"

/* Raises TypeError for bfloat16 if ml_dtypes, which gives NumPy that type, is missing. */
bool require_numpy_type(lw_dtype dtype);

/* A borrowed reference, for a type that has been required or that a NumPy array has had. */
PyArray_Descr *numpy_type(lw_dtype dtype);

bool parse_numpy_float_type(PyObject *object, lw_dtype *dtype);

/* Whether `object` is a Python int, or a NumPy integer with no dimensions. */
bool is_integer_scalar(PyObject *object);

#endif
