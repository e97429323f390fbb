/* The `axis` argument. It is checked here rather than in C, as it shapes the arrays to allocate. */
#ifndef LANEWISE_PYTHON_READ_AXES_H
#define LANEWISE_PYTHON_READ_AXES_H

#include "call.h"

typedef enum default_axis { LAST_AXIS, EVERY_AXIS } default_axis;

/* A new reference to a plain copy of an axis that is not None. */
PyObject *to_int_or_tuple(PyObject *axis);

/* The argument as an int, a tuple of ints or None, which lives until the call ends. */
PyObject *read_axis(call_frame *call, default_axis fallback);

/* The axes that such an object names, counted from the front. */
lw_axes resolve_axes(call_frame *call, PyObject *axis, int rank);

/* C takes an empty set for a slip, unless it is spelled out. */
static inline lw_axes for_c(lw_axes axes) { return axes ? axes : LW_NO_AXIS; }

static inline lw_axes read_axes(call_frame *call, const lw_tensor *x, default_axis fallback) {
    PyObject *given = call_argument(call, ARG_AXIS);
    if (given && PyLong_CheckExact(given))
        return resolve_axes(call, given, x->rank);
    if (!given && fallback == LAST_AXIS && x->rank > 0)
        return LW_AXIS(x->rank - 1);
    return resolve_axes(call, read_axis(call, fallback), x->rank);
}

#endif
