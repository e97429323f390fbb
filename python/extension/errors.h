/* Raising the exceptions that NumPy would, with messages that start with the argument's name. */
#ifndef LANEWISE_PYTHON_ERRORS_H
#define LANEWISE_PYTHON_ERRORS_H

#include "arguments.h"

#include <lanewise.h>

/* Raises this thread's latest failure of the C library, in the names of `signature`. */
void raise_status(lw_status status, const signature *signature);

void raise_axis_out_of_bounds(PyObject *axis, int rank);

/* Raises TypeError: "expected `expected`, not <the type of `given`>". */
void raise_wrong_type(const char *expected, PyObject *given);

/* Puts "`name`: " before the message of the pending exception, if that is about a bad value. */
void name_argument_in_error(argument name);

#endif
