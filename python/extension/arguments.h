/* Matching the arguments of a Python call to a function's signature. */
#ifndef LANEWISE_PYTHON_ARGUMENTS_H
#define LANEWISE_PYTHON_ARGUMENTS_H

#include <Python.h>

#include <stdbool.h>

/* Every parameter name of the module. A name means the same in each function that has it. */
typedef enum argument {
    ARG_END,
    ARG_AXIS,
    ARG_BASE,
    ARG_BIAS,
    ARG_BIAS_GRADIENT,
    ARG_BLOCKS,
    ARG_CAUSAL,
    ARG_CHUNK,
    ARG_CORRECTION,
    ARG_COS,
    ARG_DEVICE,
    ARG_DIM,
    ARG_DTYPE,
    ARG_EPS,
    ARG_FREQUENCIES,
    ARG_GROUPS,
    ARG_KEEPDIMS,
    ARG_LENGTH,
    ARG_MASK,
    ARG_MASK_GRADIENT,
    ARG_MASKED_ROWS,
    ARG_MATRIX,
    ARG_MEAN_GRADIENT,
    ARG_N,
    ARG_OFFSET,
    ARG_OTHER,
    ARG_OUT,
    ARG_OUT_GRADIENT,
    ARG_OUTPUT,
    ARG_PAIRING,
    ARG_PER_PAIR,
    ARG_POSITIONS,
    ARG_RESIDUAL,
    ARG_RETURN_STATS,
    ARG_ROTATION,
    ARG_SCALE,
    ARG_SECTIONS,
    ARG_SHAPE,
    ARG_SIN,
    ARG_SINK,
    ARG_SINK_GRADIENT,
    ARG_SOFTCAP,
    ARG_START,
    ARG_STATE,
    ARG_STATS,
    ARG_STRIDES,
    ARG_SUM_GRADIENT,
    ARG_SUM_OUT,
    ARG_VARIANCE_GRADIENT,
    ARG_WEIGHT,
    ARG_WEIGHT_GRADIENT,
    ARG_WEIGHT_OFFSET,
    ARG_X,
    ARG_Y,
    ARG_COUNT
} argument;

extern const char *const argument_names[ARG_COUNT];

/* The same as an interned string, borrowed. */
PyObject *argument_keyword(argument name);

enum { MAX_PARAMETERS = 14 };

typedef struct signature {
    const char *function;
    int required;   /* how many leading parameters have no default */
    int positional; /* how many leading parameters may be given by position */
    argument parameters[MAX_PARAMETERS + 1]; /* up to the first ARG_END */
} signature;

/* The table entry of a function whose docstring is `name`_doc. */
#define FASTCALL_ENTRY(name, flags)                                                                \
    {                                                                                              \
#name, (PyCFunction)(void (*)(void))(name), METH_FASTCALL | METH_KEYWORDS | (flags),       \
            name##_doc                                                                             \
    }

/* The table entry of a function that lanewise._ops declares and documents. */
#define OPERATOR_ENTRY(name)                                                                       \
    { #name, (PyCFunction)(void (*)(void))(name), METH_FASTCALL | METH_KEYWORDS, NULL }

bool arguments_init(void);

bool signature_has(const signature *signature, argument parameter);

/* Each fills `values`, which starts as all NULL, with borrowed references, or raises TypeError. */
bool bind_vector(const signature *signature, PyObject *const *args, Py_ssize_t nargs,
                 PyObject *kwnames, PyObject *values[ARG_COUNT]);
bool bind_tuple(const signature *signature, PyObject *args, PyObject *kwargs,
                PyObject *values[ARG_COUNT]);

#endif
