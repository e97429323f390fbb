/* The type lanewise.Rotation, and the `rotation` argument. */
#ifndef LANEWISE_PYTHON_ROTATION_H
#define LANEWISE_PYTHON_ROTATION_H

#include "call.h"

bool rotation_add_type(PyObject *module);

/* A string sets `pairing` and gives NULL. A Rotation or a matrix gives a rotation that lives until
 * the call ends. */
const lw_rotation *read_rotation(call_frame *call, lw_pairing *pairing);

#endif
