/* softmax, log_softmax and logsumexp. */
#include "operators.h"

#include "read_arrays.h"
#include "read_axes.h"
#include "read_values.h"

typedef lw_status softmax_operator(const lw_context *, const lw_tensor *, lw_axes,
                                   const lw_softmax_options *, const lw_tensor *);

static lw_softmax_options read_options(call_frame *call) {
    static const char *const masked_rows_names[] = {
        [LW_MASKED_ROWS_NAN] = "nan", [LW_MASKED_ROWS_ZERO] = "zero"};

    lw_softmax_options options = LW_SOFTMAX_OPTIONS_INIT;
    options.scale = read_number(call, ARG_SCALE, options.scale);
    if (call_has(call, ARG_SOFTCAP)) {
        options.softcap = read_number(call, ARG_SOFTCAP, options.softcap);
        if (!(options.softcap > 0)) /* C would take 0 for none */
            call_refuse(call, ARG_SOFTCAP, PyExc_ValueError,
                        "expected a positive number or None, not %R",
                        call_argument(call, ARG_SOFTCAP));
    }
    options.mask = read_optional_input(call, ARG_MASK, ROLE_MASK);
    options.sink = read_optional_input(call, ARG_SINK, ROLE_VALUES);
    options.causal = read_flag(call, ARG_CAUSAL);
    options.masked_rows =
        read_choice(call, ARG_MASKED_ROWS, masked_rows_names, options.masked_rows);
    return options;
}

typedef struct expanded_scalar {
    lw_tensor tensor;
    int64_t shape[LW_MAX_RANK];
} expanded_scalar;

/* C requires a sink of x's rank. A scalar is unambiguous, so it gets a view of that rank. */
static const lw_tensor *expand_scalar(const lw_tensor *sink, const lw_tensor *x,
                                      expanded_scalar *view) {
    if (!sink || sink->rank > 0)
        return sink;
    view->tensor = *sink;
    view->tensor.rank = x->rank;
    view->tensor.shape = view->shape;
    view->tensor.strides = NULL;
    for (int axis = 0; axis < x->rank; axis++)
        view->shape[axis] = 1;
    return &view->tensor;
}

static PyObject *run_softmax(call_frame *call, softmax_operator *run) {
    const lw_tensor *x = read_input(call, ARG_X);
    lw_axes axes = read_axes(call, x, LAST_AXIS);
    lw_softmax_options options = read_options(call);
    expanded_scalar sink;
    options.sink = expand_scalar(options.sink, x, &sink);
    const lw_tensor *out = read_out_like(call, x);
    while (call_enter(call, x))
        call_leave(call, run(&call->context, x, for_c(axes), &options, out));
    return call_end(call);
}

static PyObject *softmax(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t nargs,
                         PyObject *kwnames) {
    static const signature signature = {"softmax", .required = 1, .positional = 10,
                                        .parameters = {ARG_X, ARG_AXIS, ARG_SCALE, ARG_SOFTCAP,
                                                       ARG_MASK, ARG_CAUSAL, ARG_SINK,
                                                       ARG_MASKED_ROWS, ARG_DTYPE, ARG_OUT}};
    call_frame call;
    call_begin(&call, &signature, args, nargs, kwnames);
    return run_softmax(&call, lw_softmax);
}

static PyObject *log_softmax(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t nargs,
                             PyObject *kwnames) {
    static const signature signature = {"log_softmax", .required = 1, .positional = 10,
                                        .parameters = {ARG_X, ARG_AXIS, ARG_SCALE, ARG_SOFTCAP,
                                                       ARG_MASK, ARG_CAUSAL, ARG_SINK,
                                                       ARG_MASKED_ROWS, ARG_DTYPE, ARG_OUT}};
    call_frame call;
    call_begin(&call, &signature, args, nargs, kwnames);
    return run_softmax(&call, lw_log_softmax);
}

static PyObject *logsumexp(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t nargs,
                           PyObject *kwnames) {
    static const signature signature = {"logsumexp", .required = 1, .positional = 8,
                                        .parameters = {ARG_X, ARG_AXIS, ARG_SCALE, ARG_SOFTCAP,
                                                       ARG_MASK, ARG_KEEPDIMS, ARG_DTYPE, ARG_OUT}};
    call_frame call;
    call_begin(&call, &signature, args, nargs, kwnames);
    const lw_tensor *x = read_input(&call, ARG_X);
    lw_axes axes = read_axes(&call, x, EVERY_AXIS);
    lw_softmax_options options = read_options(&call);

    layout layout;
    layout_of_statistic(&layout, x, axes, read_flag(&call, ARG_KEEPDIMS));
    const lw_tensor *out = read_out(&call, &layout, statistic_type(x));
    if (out->rank != layout.rank) /* C would take either rank, as it has no keepdims */
        call_refuse(&call, ARG_OUT, PyExc_ValueError,
                    "has %d dimensions, but axis and keepdims give %d", out->rank, layout.rank);

    while (call_enter(&call, x))
        call_leave(&call, lw_logsumexp(&call.context, x, for_c(axes), &options, out));
    return call_end(&call);
}

/* ---- Gradients ------------------------------------------------------------------------------- */

typedef lw_status softmax_backward_operator(const lw_context *, const lw_tensor *, lw_axes,
                                            const lw_softmax_options *, const lw_tensor *,
                                            const lw_gradients *);

static void read_gradients(call_frame *call, const lw_tensor *x, const lw_softmax_options *options,
                           lw_gradients *gradients) {
    gradients->x = read_out_like(call, x);
    gradients->mask = read_gradient(call, ARG_MASK_GRADIENT, ARG_MASK, options->mask);
    gradients->sink = read_gradient(call, ARG_SINK_GRADIENT, ARG_SINK, options->sink);
}

static PyObject *run_softmax_backward(const char *name, softmax_backward_operator *run,
                                      PyObject *const *args, Py_ssize_t nargs, PyObject *kwnames) {
    const signature signature = {name, .required = 3, .positional = 4,
                                 .parameters = {ARG_OUT_GRADIENT, ARG_X, ARG_Y, ARG_AXIS, ARG_SCALE,
                                                ARG_SOFTCAP, ARG_MASK, ARG_CAUSAL, ARG_SINK,
                                                ARG_MASKED_ROWS, ARG_MASK_GRADIENT,
                                                ARG_SINK_GRADIENT, ARG_DTYPE, ARG_OUT}};
    call_frame call;
    call_begin(&call, &signature, args, nargs, kwnames);
    lw_gradients gradients = LW_GRADIENTS_INIT;
    gradients.out = read_input(&call, ARG_OUT_GRADIENT);
    const lw_tensor *x = read_optional_input(&call, ARG_X, ROLE_VALUES);
    const lw_tensor *y = read_optional_input(&call, ARG_Y, ROLE_VALUES);
    const lw_tensor *model = x ? x : y ? y : gradients.out;
    lw_axes axes = read_axes(&call, model, LAST_AXIS);
    lw_softmax_options options = read_options(&call);
    read_gradients(&call, model, &options, &gradients);
    expanded_scalar sink, expanded_gradient;
    options.sink = expand_scalar(options.sink, model, &sink);
    const lw_tensor *sink_gradient = gradients.sink;
    while (call_enter(&call, model)) { /* a second round has moved the outputs */
        gradients.sink = expand_scalar(sink_gradient, model, &expanded_gradient);
        call_leave(&call, run(&call.context, x, for_c(axes), &options, y, &gradients));
    }
    return call_end(&call);
}

PyDoc_STRVAR(softmax_backward_doc,
             "softmax_backward(out_gradient, x, y, axis=-1, *, scale=1.0, softcap=None, mask=None,"
             " causal=False, sink=None, masked_rows='nan', mask_gradient=False,"
             " sink_gradient=False, dtype=None, out=None)\n--\n\n"
             "The gradients of x, the mask and the sink. One that is not asked for is None.\n\n"
             "x, y        The forward call's input and result. Either may be None, but a softcap\n"
             "            and the sink's gradient need x.\n"
             "*_gradient  True for a new array like the operand, or the array to write.\n"
             "dtype, out  The type of x's gradient, or the array to write it to.");

static PyObject *softmax_backward(PyObject *Py_UNUSED(module), PyObject *const *args,
                                  Py_ssize_t nargs, PyObject *kwnames) {
    return run_softmax_backward("softmax_backward", lw_softmax_backward, args, nargs, kwnames);
}

PyDoc_STRVAR(log_softmax_backward_doc,
             "log_softmax_backward(out_gradient, x, y, axis=-1, *, scale=1.0, softcap=None,"
             " mask=None, causal=False, sink=None, masked_rows='nan', mask_gradient=False,"
             " sink_gradient=False, dtype=None, out=None)\n--\n\n"
             "As `softmax_backward`, for `log_softmax`.");

static PyObject *log_softmax_backward(PyObject *Py_UNUSED(module), PyObject *const *args,
                                      Py_ssize_t nargs, PyObject *kwnames) {
    return run_softmax_backward("log_softmax_backward", lw_log_softmax_backward, args, nargs,
                                kwnames);
}

PyDoc_STRVAR(logsumexp_backward_doc,
             "logsumexp_backward(out_gradient, x, axis=None, *, scale=1.0, softcap=None, mask=None,"
             " mask_gradient=False, dtype=None, out=None)\n--\n\n"
             "As `softmax_backward`, for `logsumexp` with or without keepdims.");

static PyObject *logsumexp_backward(PyObject *Py_UNUSED(module), PyObject *const *args,
                                    Py_ssize_t nargs, PyObject *kwnames) {
    static const signature signature = {"logsumexp_backward", .required = 2, .positional = 3,
                                        .parameters = {ARG_OUT_GRADIENT, ARG_X, ARG_AXIS, ARG_SCALE,
                                                       ARG_SOFTCAP, ARG_MASK, ARG_MASK_GRADIENT,
                                                       ARG_DTYPE, ARG_OUT}};
    call_frame call;
    call_begin(&call, &signature, args, nargs, kwnames);
    const lw_tensor *x = read_input(&call, ARG_X);
    lw_gradients gradients = LW_GRADIENTS_INIT;
    gradients.out = read_input(&call, ARG_OUT_GRADIENT);
    lw_axes axes = read_axes(&call, x, EVERY_AXIS);
    lw_softmax_options options = read_options(&call);
    read_gradients(&call, x, &options, &gradients);
    while (call_enter(&call, x))
        call_leave(&call,
                   lw_logsumexp_backward(&call.context, x, for_c(axes), &options, &gradients));
    return call_end(&call);
}

PyMethodDef softmax_functions[] = {
    OPERATOR_ENTRY(softmax),
    OPERATOR_ENTRY(log_softmax),
    OPERATOR_ENTRY(logsumexp),
    FASTCALL_ENTRY(softmax_backward, 0),
    FASTCALL_ENTRY(log_softmax_backward, 0),
    FASTCALL_ENTRY(logsumexp_backward, 0),
    {0},
};
