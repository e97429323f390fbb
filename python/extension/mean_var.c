/* mean_var and its gradient. */
#include "operators.h"

#include "read_arrays.h"
#include "read_axes.h"
#include "read_values.h"

static PyObject *mean_var(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t nargs,
                          PyObject *kwnames) {
    static const signature signature = {
        "mean_var", .required = 1, .positional = 5,
        .parameters = {ARG_X, ARG_AXIS, ARG_CORRECTION, ARG_KEEPDIMS, ARG_DTYPE}};
    call_frame call;
    call_begin(&call, &signature, args, nargs, kwnames);
    const lw_tensor *x = read_input(&call, ARG_X);
    lw_axes axes = read_axes(&call, x, EVERY_AXIS);
    double correction = read_number(&call, ARG_CORRECTION, 0.0);

    layout layout;
    layout_of_statistic(&layout, x, axes, read_flag(&call, ARG_KEEPDIMS));
    lw_dtype dtype = read_dtype(&call, statistic_type(x));
    const lw_tensor *mean = new_result(&call, &layout, dtype);
    const lw_tensor *variance = new_result(&call, &layout, dtype);

    while (call_enter(&call, x))
        call_leave(&call, lw_mean_var(&call.context, x, for_c(axes), correction, mean, variance));
    return call_end(&call);
}

PyDoc_STRVAR(mean_var_backward_doc,
             "mean_var_backward(mean_gradient, variance_gradient, x, axis=None, *, correction=0,"
             " dtype=None, out=None)\n--\n\n"
             "The gradient of x. Either of the two that are given may be None for 0.");

static PyObject *mean_var_backward(PyObject *Py_UNUSED(module), PyObject *const *args,
                                   Py_ssize_t nargs, PyObject *kwnames) {
    static const signature signature = {"mean_var_backward", .required = 3, .positional = 4,
                                        .parameters = {ARG_MEAN_GRADIENT, ARG_VARIANCE_GRADIENT,
                                                       ARG_X, ARG_AXIS, ARG_CORRECTION, ARG_DTYPE,
                                                       ARG_OUT}};
    call_frame call;
    call_begin(&call, &signature, args, nargs, kwnames);
    const lw_tensor *x = read_input(&call, ARG_X);
    const lw_tensor *mean = read_optional_input(&call, ARG_MEAN_GRADIENT, ROLE_VALUES);
    const lw_tensor *variance = read_optional_input(&call, ARG_VARIANCE_GRADIENT, ROLE_VALUES);
    lw_axes axes = read_axes(&call, x, EVERY_AXIS);
    double correction = read_number(&call, ARG_CORRECTION, 0.0);
    const lw_tensor *out = read_out_like(&call, x);
    while (call_enter(&call, x))
        call_leave(&call, lw_mean_var_backward(&call.context, x, for_c(axes), correction, mean,
                                               variance, out));
    return call_end(&call);
}

PyMethodDef mean_var_functions[] = {
    OPERATOR_ENTRY(mean_var),
    FASTCALL_ENTRY(mean_var_backward, 0),
    {0},
};
