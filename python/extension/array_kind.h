/* All that the operators need from a family of Python arrays. No other file knows their types. */
#ifndef LANEWISE_PYTHON_ARRAY_KIND_H
#define LANEWISE_PYTHON_ARRAY_KIND_H

#include <Python.h>

#include <lanewise.h>

/* A tensor with room for its shape and strides. It points into itself, so it cannot be copied. */
typedef struct array_view {
    lw_tensor tensor;
    int64_t shape[LW_MAX_RANK];
    int64_t strides[LW_MAX_RANK];
} array_view;

/* Floats are taken as they are in every role. */
typedef enum array_role {
    ROLE_VALUES,  /* integers and booleans become f64 */
    ROLE_MASK,    /* booleans stay, and integers are refused */
    ROLE_INDICES, /* booleans stay, and integers are i32 or become i64 */
    ROLE_OUTPUT,  /* a writable array of floats */
    /* These two are read in host memory, wherever the array is and the call runs. */
    ROLE_MATRIX, /* as ROLE_VALUES */
    ROLE_UPLOAD  /* as ROLE_INDICES */
} array_role;

static inline bool is_read_on_host(array_role role) { return role >= ROLE_MATRIX; }

static inline bool keeps_integers(array_role role) {
    return role == ROLE_INDICES || role == ROLE_UPLOAD;
}

/* Each function raises an exception when it gives NULL or false. Objects are new references. */
typedef struct array_kind {
    /* Whether `object` is of this family. It is quick, and cannot fail. */
    bool (*owns)(PyObject *object);
    /* Whether `open` would give floats on `device` for ROLE_VALUES. It cannot fail. NULL for a kind
     * that is always in host memory. */
    bool (*has_values_on)(PyObject *object, lw_device device);
    /* Gives the array that `view` then describes: `object` if C can use it, or else a copy. */
    PyObject *(*open)(PyObject *object, array_role role, array_view *view);
    /* Gives a new array with the device, type, shape and dense strides in `view`. Sets its data. */
    PyObject *(*allocate)(array_view *view);
    bool (*copy)(PyObject *destination, PyObject *source);
    /* What the caller gets for an array from `allocate`. */
    PyObject *(*as_result)(PyObject *array);
    bool (*parse_float_type)(PyObject *object, lw_dtype *dtype);
    /* Sets the threads or the stream that calls on these arrays borrow. NULL for the library's. */
    bool (*prepare_context)(lw_device device, lw_context *context);
    /* Whether `allocate` is stream-ordered on CUDA, and so also provides a call's scratch. */
    bool allocates_scratch;
} array_kind;

extern const array_kind numpy_kind;
extern const array_kind device_kind;
extern const array_kind torch_kind;

bool numpy_kind_init(void);

/* Gives `view` its rank, or raises ValueError. The rest is the caller's to fill. */
static inline bool view_init(array_view *view, lw_dtype dtype, int rank) {
    if (rank > LW_MAX_RANK) {
        PyErr_Format(PyExc_ValueError, "expected at most %d dimensions, not %d", LW_MAX_RANK, rank);
        return false;
    }
    view->tensor =
        (lw_tensor){.dtype = dtype, .rank = rank, .shape = view->shape, .strides = view->strides};
    return true;
}

#endif
