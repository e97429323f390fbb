#include "arguments.h"

const char *const argument_names[ARG_COUNT] = {
    [ARG_AXIS] = "axis",
    [ARG_BASE] = "base",
    [ARG_BIAS] = "bias",
    [ARG_BIAS_GRADIENT] = "bias_gradient",
    [ARG_BLOCKS] = "blocks",
    [ARG_CAUSAL] = "causal",
    [ARG_CHUNK] = "chunk",
    [ARG_CORRECTION] = "correction",
    [ARG_COS] = "cos",
    [ARG_DEVICE] = "device",
    [ARG_DIM] = "dim",
    [ARG_DTYPE] = "dtype",
    [ARG_EPS] = "eps",
    [ARG_FREQUENCIES] = "frequencies",
    [ARG_GROUPS] = "groups",
    [ARG_KEEPDIMS] = "keepdims",
    [ARG_LENGTH] = "length",
    [ARG_MASK] = "mask",
    [ARG_MASK_GRADIENT] = "mask_gradient",
    [ARG_MASKED_ROWS] = "masked_rows",
    [ARG_MATRIX] = "matrix",
    [ARG_MEAN_GRADIENT] = "mean_gradient",
    [ARG_N] = "n",
    [ARG_OFFSET] = "offset",
    [ARG_OTHER] = "other",
    [ARG_OUT] = "out",
    [ARG_OUT_GRADIENT] = "out_gradient",
    [ARG_OUTPUT] = "output",
    [ARG_PAIRING] = "pairing",
    [ARG_PER_PAIR] = "per_pair",
    [ARG_POSITIONS] = "positions",
    [ARG_RESIDUAL] = "residual",
    [ARG_RETURN_STATS] = "return_stats",
    [ARG_ROTATION] = "rotation",
    [ARG_SCALE] = "scale",
    [ARG_SECTIONS] = "sections",
    [ARG_SHAPE] = "shape",
    [ARG_SIN] = "sin",
    [ARG_SINK] = "sink",
    [ARG_SINK_GRADIENT] = "sink_gradient",
    [ARG_SOFTCAP] = "softcap",
    [ARG_START] = "start",
    [ARG_STATE] = "state",
    [ARG_STATS] = "stats",
    [ARG_STRIDES] = "strides",
    [ARG_SUM_GRADIENT] = "sum_gradient",
    [ARG_SUM_OUT] = "sum_out",
    [ARG_VARIANCE_GRADIENT] = "variance_gradient",
    [ARG_WEIGHT] = "weight",
    [ARG_WEIGHT_GRADIENT] = "weight_gradient",
    [ARG_WEIGHT_OFFSET] = "weight_offset",
    [ARG_X] = "x",
    [ARG_Y] = "y",
};

static PyObject *interned_names[ARG_COUNT];

/* lanewise._ops passes every parameter by position. One that is this very object is bound as left
 * out, which saves reading it, recording it for autograd and converting it for the dispatcher. */
static PyObject *default_objects[ARG_COUNT] = {
    [ARG_BIAS] = Py_None,          [ARG_CAUSAL] = Py_False,   [ARG_DTYPE] = Py_None,
    [ARG_FREQUENCIES] = Py_None,   [ARG_KEEPDIMS] = Py_False, [ARG_MASK] = Py_None,
    [ARG_OUT] = Py_None,           [ARG_PER_PAIR] = Py_False, [ARG_POSITIONS] = Py_None,
    [ARG_RETURN_STATS] = Py_False, [ARG_SECTIONS] = Py_None,  [ARG_SINK] = Py_None,
    [ARG_SOFTCAP] = Py_None,       [ARG_STATS] = Py_None,     [ARG_SUM_OUT] = Py_None,
    [ARG_WEIGHT] = Py_None,
};

bool arguments_init(void) {
    for (argument name = ARG_END + 1; name < ARG_COUNT; name++) {
        interned_names[name] = PyUnicode_InternFromString(argument_names[name]);
        if (!interned_names[name])
            return false;
    }
    default_objects[ARG_MASKED_ROWS] = PyUnicode_InternFromString("nan");
    default_objects[ARG_ROTATION] = PyUnicode_InternFromString("half");
    return default_objects[ARG_MASKED_ROWS] && default_objects[ARG_ROTATION];
}

PyObject *argument_keyword(argument name) { return interned_names[name]; }

bool signature_has(const signature *signature, argument parameter) {
    for (const argument *p = signature->parameters; *p != ARG_END; p++)
        if (*p == parameter)
            return true;
    return false;
}

static argument find_keyword(const signature *signature, PyObject *keyword) {
    /* Python interns the keywords in source code. Only those built at run time need comparing. */
    for (const argument *p = signature->parameters; *p != ARG_END; p++)
        if (interned_names[*p] == keyword)
            return *p;
    if (PyUnicode_Check(keyword))
        for (const argument *p = signature->parameters; *p != ARG_END; p++)
            if (PyUnicode_Compare(interned_names[*p], keyword) == 0)
                return *p;
    return ARG_END;
}

static bool bind_keyword(const signature *signature, PyObject *keyword, PyObject *value,
                         PyObject *values[ARG_COUNT]) {
    argument parameter = find_keyword(signature, keyword);
    if (parameter == ARG_END) {
        PyErr_Format(PyExc_TypeError, "%s() got an unexpected keyword argument %R",
                     signature->function, keyword);
        return false;
    }
    if (values[parameter]) {
        PyErr_Format(PyExc_TypeError, "%s() got multiple values for argument %R",
                     signature->function, keyword);
        return false;
    }
    values[parameter] = value;
    return true;
}

static bool check_positional_count(const signature *signature, Py_ssize_t count) {
    if (count <= signature->positional)
        return true;
    PyErr_Format(PyExc_TypeError, "%s() takes at most %d positional argument%s (%zd given)",
                 signature->function, signature->positional, signature->positional == 1 ? "" : "s",
                 count);
    return false;
}

static bool check_required(const signature *signature, PyObject *const values[ARG_COUNT]) {
    for (int i = 0; i < signature->required; i++) {
        if (!values[signature->parameters[i]]) {
            PyErr_Format(PyExc_TypeError, "%s() missing required argument '%s'",
                         signature->function, argument_names[signature->parameters[i]]);
            return false;
        }
    }
    return true;
}

bool bind_vector(const signature *signature, PyObject *const *args, Py_ssize_t nargs,
                 PyObject *kwnames, PyObject *values[ARG_COUNT]) {
    if (!check_positional_count(signature, nargs))
        return false;
    for (Py_ssize_t i = 0; i < nargs; i++) {
        argument parameter = signature->parameters[i];
        if (i < signature->required || kwnames || args[i] != default_objects[parameter])
            values[parameter] = args[i];
    }

    Py_ssize_t keyword_count = kwnames ? PyTuple_Size(kwnames) : 0;
    for (Py_ssize_t i = 0; i < keyword_count; i++)
        if (!bind_keyword(signature, PyTuple_GetItem(kwnames, i), args[nargs + i], values))
            return false;
    return check_required(signature, values);
}

bool bind_tuple(const signature *signature, PyObject *args, PyObject *kwargs,
                PyObject *values[ARG_COUNT]) {
    Py_ssize_t nargs = PyTuple_Size(args);
    if (!check_positional_count(signature, nargs))
        return false;
    for (Py_ssize_t i = 0; i < nargs; i++)
        values[signature->parameters[i]] = PyTuple_GetItem(args, i);

    PyObject *keyword, *value;
    for (Py_ssize_t cursor = 0; kwargs && PyDict_Next(kwargs, &cursor, &keyword, &value);)
        if (!bind_keyword(signature, keyword, value, values))
            return false;
    return check_required(signature, values);
}
