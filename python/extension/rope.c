/* Rotary position embedding and its tables. */
#include "operators.h"

#include "norm.h"
#include "read_arrays.h"
#include "read_values.h"
#include "rotation.h"

typedef lw_status rope_operator(const lw_context *, const lw_tensor *, const lw_tensor *,
                                const lw_tensor *, const lw_rope_options *, const lw_tensor *);

/* Analysing such a matrix on the host would wait for the stream, which graph capture forbids. */
static bool is_matrix_on_gpu(const call_frame *call) {
    PyObject *rotation = call_argument(call, ARG_ROTATION);
    return call->device.kind == LW_CUDA && rotation && call->kind->owns(rotation) &&
           call->kind->has_values_on(rotation, call->device);
}

static lw_rope_options read_rope_options(call_frame *call) {
    lw_rope_options options = LW_ROPE_OPTIONS_INIT;
    options.per_pair = read_flag(call, ARG_PER_PAIR);
    if (!options.per_pair && is_matrix_on_gpu(call)) /* only the analysis finds the pairs */
        options.matrix = read_input(call, ARG_ROTATION);
    else
        options.rotation = read_rotation(call, &options.pairing);
    options.positions = read_optional_input(call, ARG_POSITIONS, ROLE_INDICES);
    return options;
}

static PyObject *run_rope(call_frame *call, rope_operator *run, argument input) {
    const lw_tensor *x = read_input(call, input);
    const lw_tensor *cos = read_input(call, ARG_COS);
    const lw_tensor *sin = read_input(call, ARG_SIN);
    lw_rope_options options = read_rope_options(call);
    const lw_tensor *out = read_out_like(call, x);
    while (call_enter(call, x))
        call_leave(call, run(&call->context, x, cos, sin, &options, out));
    return call_end(call);
}

static PyObject *rope(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t nargs,
                      PyObject *kwnames) {
    static const signature signature = {"rope", .required = 3, .positional = 8,
                                        .parameters = {ARG_X, ARG_COS, ARG_SIN, ARG_ROTATION,
                                                       ARG_PER_PAIR, ARG_POSITIONS, ARG_DTYPE,
                                                       ARG_OUT}};
    call_frame call;
    call_begin(&call, &signature, args, nargs, kwnames);
    return run_rope(&call, lw_rope, ARG_X);
}

static PyObject *rms_norm_rope(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t nargs,
                               PyObject *kwnames) {
    static const signature signature = {
        "rms_norm_rope", .required = 4, .positional = 11,
        .parameters = {ARG_X, ARG_WEIGHT, ARG_COS, ARG_SIN, ARG_ROTATION, ARG_EPS,
                       ARG_WEIGHT_OFFSET, ARG_PER_PAIR, ARG_POSITIONS, ARG_DTYPE, ARG_OUT}};
    call_frame call;
    call_begin(&call, &signature, args, nargs, kwnames);
    const lw_tensor *x = read_input(&call, ARG_X);
    lw_norm_options norm = LW_RMS_NORM_OPTIONS_INIT;
    read_norm_options(&call, &norm);
    const lw_tensor *cos = read_input(&call, ARG_COS);
    const lw_tensor *sin = read_input(&call, ARG_SIN);
    lw_rope_options options = read_rope_options(&call);
    const lw_tensor *out = read_out_like(&call, x);
    while (call_enter(&call, x))
        call_leave(&call, lw_rms_norm_rope(&call.context, x, &norm, cos, sin, &options, out));
    return call_end(&call);
}

PyDoc_STRVAR(rope_backward_doc,
             "rope_backward(out_gradient, cos, sin, rotation='half', *, per_pair=False,"
             " positions=None, dtype=None, out=None)\n--\n\n"
             "The gradient of x: out_gradient * cos + (out_gradient * sin) @ M.T.");

static PyObject *rope_backward(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t nargs,
                               PyObject *kwnames) {
    static const signature signature = {"rope_backward", .required = 3, .positional = 4,
                                        .parameters = {ARG_OUT_GRADIENT, ARG_COS, ARG_SIN,
                                                       ARG_ROTATION, ARG_PER_PAIR, ARG_POSITIONS,
                                                       ARG_DTYPE, ARG_OUT}};
    call_frame call;
    call_begin(&call, &signature, args, nargs, kwnames);
    return run_rope(&call, lw_rope_backward, ARG_OUT_GRADIENT);
}

static lw_rope_tables_options read_table_options(call_frame *call) {
    lw_rope_tables_options options = LW_ROPE_TABLES_OPTIONS_INIT;
    options.base = read_number(call, ARG_BASE, options.base);
    options.frequencies = read_optional_input(call, ARG_FREQUENCIES, ROLE_VALUES);
    options.sections = read_integers(call, ARG_SECTIONS, &options.section_count);
    options.rotation = read_rotation(call, &options.pairing);
    options.per_pair = read_flag(call, ARG_PER_PAIR);
    return options;
}

/* Bad arguments get some valid layout, so that C is the one to refuse them. */
static void layout_of_table(layout *layout, const lw_tensor *positions, int64_t dim,
                            const lw_rope_tables_options *options) {
    int leading_axes = positions->rank - (options->section_count > 0);
    int64_t width = options->per_pair ? dim / 2 : dim;
    layout->rank = 0;
    for (int axis = 0; axis < leading_axes; axis++)
        layout_append(layout, positions->shape[axis], 0);
    layout_append(layout, width > 0 && width <= LW_MAX_ROTATION ? width : 0, 0);
}

static PyObject *rope_tables(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t nargs,
                             PyObject *kwnames) {
    static const signature signature = {"rope_tables", .required = 2, .positional = 8,
                                        .parameters = {ARG_POSITIONS, ARG_DIM, ARG_BASE,
                                                       ARG_FREQUENCIES, ARG_SECTIONS, ARG_ROTATION,
                                                       ARG_PER_PAIR, ARG_DTYPE}};
    call_frame call;
    call_begin(&call, &signature, args, nargs, kwnames);
    const lw_tensor *positions = read_input(&call, ARG_POSITIONS);
    int64_t dim = read_integer(&call, ARG_DIM, 0);
    lw_rope_tables_options options = read_table_options(&call);

    layout layout;
    layout_of_table(&layout, positions, dim, &options);
    lw_dtype dtype = read_dtype(&call, LW_F32);
    const lw_tensor *cos = new_result(&call, &layout, dtype);
    const lw_tensor *sin = new_result(&call, &layout, dtype);

    while (call_enter(&call, cos))
        call_leave(&call, lw_rope_tables(&call.context, positions, dim, &options, cos, sin));
    return call_end(&call);
}

PyMethodDef rope_functions[] = {
    OPERATOR_ENTRY(rope),
    OPERATOR_ENTRY(rms_norm_rope),
    OPERATOR_ENTRY(rope_tables),
    FASTCALL_ENTRY(rope_backward, 0),
    {0},
};
