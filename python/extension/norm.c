/* LayerNorm, RMSNorm and GroupNorm, and the forms that first add a residual. */
#include "norm.h"

#include "numpy_kind.h"
#include "operators.h"
#include "read_arrays.h"
#include "read_axes.h"
#include "read_values.h"
#include "welford.h"

typedef lw_status norm_operator(const lw_context *, const lw_tensor *, lw_axes,
                                const lw_norm_options *, const lw_tensor *);

/* Whether `object` has the form of an axis or of PyTorch's normalized_shape: an integer, a tuple
 * or range of integers, or a list of one. */
static bool is_axis_or_shape(PyObject *object) {
    if (numpy_kind.owns(object))
        return is_integer_scalar(object);
    if (!PyTuple_Check(object)) {
        if (PyList_Check(object) && PyList_Size(object) == 1)
            object = PyList_GetItem(object, 0);
        return PyRange_Check(object) || is_integer_scalar(object);
    }
    Py_ssize_t count = PyTuple_Size(object);
    for (Py_ssize_t i = 0; i < count; i++)
        if (!is_integer_scalar(PyTuple_GetItem(object, i)))
            return false;
    return count > 0;
}

static const lw_tensor *read_affine_operand(call_frame *call, argument name) {
    if (call_has(call, name) && is_axis_or_shape(call_argument(call, name)))
        call_refuse(call, name, PyExc_TypeError,
                    "expected an array or floats, not %R; axes go in axis=, where the function has "
                    "one, and there is no normalized_shape",
                    call_argument(call, name));
    return read_optional_input(call, name, ROLE_VALUES);
}

void read_norm_options(call_frame *call, lw_norm_options *options) {
    options->eps = read_number(call, ARG_EPS, options->eps);
    options->weight = read_affine_operand(call, ARG_WEIGHT);
    options->bias = read_affine_operand(call, ARG_BIAS);
    options->weight_offset = read_number(call, ARG_WEIGHT_OFFSET, options->weight_offset);
}

/* The narrowest type that holds the values of both. */
static lw_dtype common_type(lw_dtype a, lw_dtype b) {
    return a == b ? a : a == LW_F64 || b == LW_F64 ? LW_F64 : LW_F32;
}

static void read_residual(call_frame *call, const lw_tensor *x, lw_norm_options *options) {
    layout layout;
    layout_like(&layout, x);
    options->residual = read_input(call, ARG_RESIDUAL);
    options->sum =
        read_output(call, ARG_SUM_OUT, &layout, common_type(x->dtype, options->residual->dtype));
}

static PyObject *run_norm(call_frame *call, norm_operator *run, lw_norm_options options) {
    const lw_tensor *x = read_input(call, ARG_X);
    lw_axes axes = read_axes(call, x, LAST_AXIS);
    read_norm_options(call, &options);
    const lw_tensor *out = read_out_like(call, x);
    if (call_argument(call, ARG_RESIDUAL))
        read_residual(call, x, &options);

    open_welford given, used;
    if (call_has(call, ARG_STATS)) {
        given = read_stats(call, x, axes);
        options.stats = &given.state;
    }
    if (read_flag(call, ARG_RETURN_STATS)) {
        used = allocate_stats(call, x, axes);
        options.stats_out = &used.state;
    }

    while (call_enter(call, x))
        call_leave(call, run(&call->context, x, for_c(axes), &options, out));
    if (options.stats_out)
        return_stats(call, &used);
    return call_end(call);
}

static PyObject *layer_norm(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t nargs,
                            PyObject *kwnames) {
    static const signature signature = {"layer_norm", .required = 1, .positional = 10,
                                        .parameters = {ARG_X, ARG_WEIGHT, ARG_BIAS, ARG_AXIS,
                                                       ARG_EPS, ARG_WEIGHT_OFFSET, ARG_STATS,
                                                       ARG_RETURN_STATS, ARG_DTYPE, ARG_OUT}};
    call_frame call;
    call_begin(&call, &signature, args, nargs, kwnames);
    return run_norm(&call, lw_layer_norm, (lw_norm_options)LW_LAYER_NORM_OPTIONS_INIT);
}

static PyObject *rms_norm(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t nargs,
                          PyObject *kwnames) {
    static const signature signature = {"rms_norm", .required = 1, .positional = 7,
                                        .parameters = {ARG_X, ARG_WEIGHT, ARG_AXIS, ARG_EPS,
                                                       ARG_WEIGHT_OFFSET, ARG_DTYPE, ARG_OUT}};
    call_frame call;
    call_begin(&call, &signature, args, nargs, kwnames);
    return run_norm(&call, lw_rms_norm, (lw_norm_options)LW_RMS_NORM_OPTIONS_INIT);
}

static PyObject *add_layer_norm(PyObject *Py_UNUSED(module), PyObject *const *args,
                                Py_ssize_t nargs, PyObject *kwnames) {
    static const signature signature = {"add_layer_norm", .required = 2, .positional = 12,
                                        .parameters = {ARG_X, ARG_RESIDUAL, ARG_WEIGHT, ARG_BIAS,
                                                       ARG_AXIS, ARG_EPS, ARG_WEIGHT_OFFSET,
                                                       ARG_STATS, ARG_RETURN_STATS, ARG_DTYPE,
                                                       ARG_OUT, ARG_SUM_OUT}};
    call_frame call;
    call_begin(&call, &signature, args, nargs, kwnames);
    return run_norm(&call, lw_layer_norm, (lw_norm_options)LW_LAYER_NORM_OPTIONS_INIT);
}

static PyObject *add_rms_norm(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t nargs,
                              PyObject *kwnames) {
    static const signature signature = {"add_rms_norm", .required = 2, .positional = 9,
                                        .parameters = {ARG_X, ARG_RESIDUAL, ARG_WEIGHT, ARG_AXIS,
                                                       ARG_EPS, ARG_WEIGHT_OFFSET, ARG_DTYPE,
                                                       ARG_OUT, ARG_SUM_OUT}};
    call_frame call;
    call_begin(&call, &signature, args, nargs, kwnames);
    return run_norm(&call, lw_rms_norm, (lw_norm_options)LW_RMS_NORM_OPTIONS_INIT);
}

static PyObject *group_norm(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t nargs,
                            PyObject *kwnames) {
    static const signature signature = {
        "group_norm", .required = 2, .positional = 7,
        .parameters = {ARG_X, ARG_GROUPS, ARG_WEIGHT, ARG_BIAS, ARG_EPS, ARG_DTYPE, ARG_OUT}};
    call_frame call;
    call_begin(&call, &signature, args, nargs, kwnames);
    const lw_tensor *x = read_input(&call, ARG_X);
    int64_t groups = read_integer(&call, ARG_GROUPS, 0);
    lw_norm_options options = LW_GROUP_NORM_OPTIONS_INIT;
    read_norm_options(&call, &options);
    const lw_tensor *out = read_out_like(&call, x);
    while (call_enter(&call, x))
        call_leave(&call, lw_group_norm(&call.context, x, groups, &options, out));
    return call_end(&call);
}

/* ---- Gradients ------------------------------------------------------------------------------- */

typedef lw_status norm_backward_operator(const lw_context *, const lw_tensor *, lw_axes,
                                         const lw_norm_options *, const lw_gradients *);

static lw_gradients read_gradients(call_frame *call, const lw_tensor *x,
                                   const lw_norm_options *options) {
    lw_gradients gradients = LW_GRADIENTS_INIT;
    gradients.out = read_input(call, ARG_OUT_GRADIENT);
    gradients.sum = read_optional_input(call, ARG_SUM_GRADIENT, ROLE_VALUES);
    gradients.x = read_out_like(call, x);
    gradients.weight = read_gradient(call, ARG_WEIGHT_GRADIENT, ARG_WEIGHT, options->weight);
    gradients.bias = read_gradient(call, ARG_BIAS_GRADIENT, ARG_BIAS, options->bias);
    return gradients;
}

static PyObject *run_norm_backward(call_frame *call, norm_backward_operator *run,
                                   lw_norm_options options) {
    const lw_tensor *x = read_input(call, ARG_X);
    lw_axes axes = read_axes(call, x, LAST_AXIS);
    read_norm_options(call, &options);
    lw_gradients gradients = read_gradients(call, x, &options);
    open_welford given;
    if (call_has(call, ARG_STATS)) {
        given = read_stats(call, x, axes);
        options.stats = &given.state;
    }
    while (call_enter(call, x))
        call_leave(call, run(&call->context, x, for_c(axes), &options, &gradients));
    return call_end(call);
}

PyDoc_STRVAR(layer_norm_backward_doc,
             "layer_norm_backward(out_gradient, x, weight=None, bias=None, *, axis=-1, eps=1e-05,"
             " weight_offset=0.0, stats=None, sum_gradient=None, weight_gradient=False,"
             " bias_gradient=False, dtype=None, out=None)\n--\n\n"
             "The gradients of x, the weight and the bias. One that is not asked for is None.\n\n"
             "x                What was normalised: after add_layer_norm, the sum.\n"
             "stats            Counts as a constant.\n"
             "sum_gradient     Of that sum, which is added to x's gradient.\n"
             "weight_gradient  True for a new array like the operand, or the array to write.\n"
             "bias_gradient    Likewise.\n"
             "dtype, out       The type of x's gradient, or the array to write it to.");

static PyObject *layer_norm_backward(PyObject *Py_UNUSED(module), PyObject *const *args,
                                     Py_ssize_t nargs, PyObject *kwnames) {
    static const signature signature = {
        "layer_norm_backward", .required = 2, .positional = 4,
        .parameters = {ARG_OUT_GRADIENT, ARG_X, ARG_WEIGHT, ARG_BIAS, ARG_AXIS, ARG_EPS,
                       ARG_WEIGHT_OFFSET, ARG_STATS, ARG_SUM_GRADIENT, ARG_WEIGHT_GRADIENT,
                       ARG_BIAS_GRADIENT, ARG_DTYPE, ARG_OUT}};
    call_frame call;
    call_begin(&call, &signature, args, nargs, kwnames);
    return run_norm_backward(&call, lw_layer_norm_backward,
                             (lw_norm_options)LW_LAYER_NORM_OPTIONS_INIT);
}

PyDoc_STRVAR(rms_norm_backward_doc,
             "rms_norm_backward(out_gradient, x, weight=None, *, axis=-1, eps=1e-06,"
             " weight_offset=0.0, sum_gradient=None, weight_gradient=False, dtype=None, out=None)"
             "\n--\n\n"
             "As `layer_norm_backward`, for `rms_norm` and `add_rms_norm`.");

static PyObject *rms_norm_backward(PyObject *Py_UNUSED(module), PyObject *const *args,
                                   Py_ssize_t nargs, PyObject *kwnames) {
    static const signature signature = {
        "rms_norm_backward", .required = 2, .positional = 3,
        .parameters = {ARG_OUT_GRADIENT, ARG_X, ARG_WEIGHT, ARG_AXIS, ARG_EPS, ARG_WEIGHT_OFFSET,
                       ARG_SUM_GRADIENT, ARG_WEIGHT_GRADIENT, ARG_DTYPE, ARG_OUT}};
    call_frame call;
    call_begin(&call, &signature, args, nargs, kwnames);
    return run_norm_backward(&call, lw_rms_norm_backward,
                             (lw_norm_options)LW_RMS_NORM_OPTIONS_INIT);
}

PyDoc_STRVAR(group_norm_backward_doc,
             "group_norm_backward(out_gradient, x, groups, weight=None, bias=None, *, eps=1e-05,"
             " weight_gradient=False, bias_gradient=False, dtype=None, out=None)\n--\n\n"
             "As `layer_norm_backward`, for `group_norm`.");

static PyObject *group_norm_backward(PyObject *Py_UNUSED(module), PyObject *const *args,
                                     Py_ssize_t nargs, PyObject *kwnames) {
    static const signature signature = {
        "group_norm_backward", .required = 3, .positional = 5,
        .parameters = {ARG_OUT_GRADIENT, ARG_X, ARG_GROUPS, ARG_WEIGHT, ARG_BIAS, ARG_EPS,
                       ARG_WEIGHT_GRADIENT, ARG_BIAS_GRADIENT, ARG_DTYPE, ARG_OUT}};
    call_frame call;
    call_begin(&call, &signature, args, nargs, kwnames);
    const lw_tensor *x = read_input(&call, ARG_X);
    int64_t groups = read_integer(&call, ARG_GROUPS, 0);
    lw_norm_options options = LW_GROUP_NORM_OPTIONS_INIT;
    read_norm_options(&call, &options);
    lw_gradients gradients = read_gradients(&call, x, &options);
    while (call_enter(&call, x))
        call_leave(&call, lw_group_norm_backward(&call.context, x, groups, &options, &gradients));
    return call_end(&call);
}

PyMethodDef norm_functions[] = {
    OPERATOR_ENTRY(layer_norm),
    OPERATOR_ENTRY(rms_norm),
    OPERATOR_ENTRY(add_layer_norm),
    OPERATOR_ENTRY(add_rms_norm),
    OPERATOR_ENTRY(group_norm),
    FASTCALL_ENTRY(layer_norm_backward, 0),
    FASTCALL_ENTRY(rms_norm_backward, 0),
    FASTCALL_ENTRY(group_norm_backward, 0),
    {0},
};
