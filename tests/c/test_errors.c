/* A bad call gets a status and a message that names the argument, and writes nothing. */
#include "harness.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* Everything that a call here may read or write. */
static struct {
    float x[4][8], out[4][8], other[4][8];
    double moments[LW_MOMENTS][4];
    int64_t positions[4];
} memory, before;

#define X F32(memory.x, 4, 8)
#define OUT F32(memory.out, 4, 8)
#define OTHER(...) F32(memory.other, __VA_ARGS__)
#define STATE(count) ((lw_welford){count, TENSOR(memory.moments, LW_F64, LW_MOMENTS, 4)})
#define GRADIENTS(...) ((lw_gradients){sizeof(lw_gradients), .out = &X, __VA_ARGS__})
#define CPU ((lw_device){LW_CPU, 0})

#define REFUSED(status, argument, call) refused(LW_ERROR_##status, argument, call, #call, __LINE__)

static void refused(lw_status expected, const char *argument, lw_status status, const char *text,
                    int line) {
    if (!check(status == expected && blames(argument), text, __FILE__, line))
        fprintf(stderr, "    status %d, \"%s\"; expected %d, \"%s: ...\"\n", (int)status,
                lw_last_error(), (int)expected, argument);
    check(same_bytes(&memory, &before, sizeof memory), "nothing is written", __FILE__, line);
    memory = before;
}

static void accepted(lw_status status, int line) {
    check_ok(status, "accepted", __FILE__, line);
    memory = before;
}
#define ACCEPTED(call) accepted(call, __LINE__)

static lw_tensor strided(lw_tensor tensor, const int64_t *strides) {
    tensor.strides = strides;
    return tensor;
}

/* ---- What every operator checks -------------------------------------------------------------- */

typedef lw_status operator_call(const lw_context *context, const lw_tensor *x, lw_axes axes,
                                const lw_tensor *out);

static lw_status softmax(const lw_context *c, const lw_tensor *x, lw_axes axes,
                         const lw_tensor *y) {
    return lw_softmax(c, x, axes, NULL, y);
}
static lw_status log_softmax(const lw_context *c, const lw_tensor *x, lw_axes axes,
                             const lw_tensor *y) {
    return lw_log_softmax(c, x, axes, NULL, y);
}
static lw_status layer_norm(const lw_context *c, const lw_tensor *x, lw_axes axes,
                            const lw_tensor *y) {
    return lw_layer_norm(c, x, axes, NULL, y);
}
static lw_status rms_norm(const lw_context *c, const lw_tensor *x, lw_axes axes,
                          const lw_tensor *y) {
    return lw_rms_norm(c, x, axes, NULL, y);
}
static lw_status group_norm(const lw_context *c, const lw_tensor *x, lw_axes axes,
                            const lw_tensor *y) {
    (void)axes;
    return lw_group_norm(c, x, 2, NULL, y);
}
static lw_status rope(const lw_context *c, const lw_tensor *x, lw_axes axes, const lw_tensor *y) {
    (void)axes;
    int64_t width = x && x->rank == 2 && x->shape ? x->shape[1] : 8;
    return lw_rope(c, x, &OTHER(1, width), &OTHER(1, width), NULL, y);
}

static void test_tensors(operator_call *call) {
    ACCEPTED(call(NULL, &X, LAST, &OUT));
    REFUSED(VALUE, "x", call(NULL, NULL, LAST, &OUT));
    REFUSED(VALUE, "out", call(NULL, &X, LAST, NULL));
    REFUSED(VALUE, "x", call(NULL, &F32(NULL, 4, 8), LAST, &OUT));
    REFUSED(VALUE, "out", call(NULL, &X, LAST, &F32(NULL, 4, 8)));
    REFUSED(TYPE, "x", call(NULL, &TENSOR(memory.x, LW_I32, 4, 8), LAST, &OUT));
    REFUSED(TYPE, "x", call(NULL, &TENSOR(memory.x, (lw_dtype)99, 4, 8), LAST, &OUT));
    REFUSED(TYPE, "out", call(NULL, &X, LAST, &TENSOR(memory.out, LW_BOOL, 4, 8)));
    REFUSED(SHAPE, "out", call(NULL, &X, LAST, &F32(memory.out, 8, 4)));
    REFUSED(SHAPE, "out", call(NULL, &X, LAST, &F32(memory.out, 1, 8)));
    REFUSED(SHAPE, "out", call(NULL, &X, LAST, &F32(memory.out, 32)));
    REFUSED(SHAPE, "x", call(NULL, &F32(memory.x, -4, 8), LAST, &OUT));

    lw_tensor x = X;
    x.rank = LW_MAX_RANK + 1;
    REFUSED(SHAPE, "x", call(NULL, &x, LAST, &OUT));
    x.rank = -1;
    REFUSED(SHAPE, "x", call(NULL, &x, LAST, &OUT));
    x.rank = 2;
    x.shape = NULL;
    REFUSED(VALUE, "x", call(NULL, &x, LAST, &OUT));
    x = X;
    x.device.kind = (lw_device_kind)99;
    REFUSED(UNSUPPORTED, "x", call(NULL, &x, LAST, &OUT));
    REFUSED(UNSUPPORTED, "out", call(NULL, &OUT, LAST, &x));
}

static void test_sizes_that_overflow(operator_call *call) {
    const int64_t huge = INT64_C(1) << 62;
    lw_tensor elements = F32(memory.x, huge, 8), bytes = F32(memory.x, huge / 8, 8);
    REFUSED(VALUE, "x", call(NULL, &elements, LAST, &elements));
    REFUSED(VALUE, "x", call(NULL, &bytes, LAST, &bytes));

    lw_tensor broadcast = strided(elements, SIZES(0, 1));
    lw_tensor far = strided(X, SIZES(huge, 1)), far_back = strided(OUT, SIZES(INT64_MIN, 1));
    REFUSED(VALUE, "x", call(NULL, &broadcast, LAST, &OUT));
    REFUSED(VALUE, "x", call(NULL, &far, LAST, &OUT));
    REFUSED(VALUE, "out", call(NULL, &X, LAST, &far_back));
}

static void test_overlap(operator_call *call) {
    float *buffer = &memory.x[0][0];
    lw_tensor square = F32(buffer, 4, 4), transposed = strided(square, SIZES(1, 4));
    ACCEPTED(call(NULL, &X, LAST, &X));
    REFUSED(OVERLAP, "out", call(NULL, &square, LAST, &F32(buffer + 1, 4, 4)));
    REFUSED(OVERLAP, "out", call(NULL, &F32(buffer + 15, 4, 4), LAST, &square));
    REFUSED(OVERLAP, "out", call(NULL, &square, LAST, &transposed));
    REFUSED(OVERLAP, "out", call(NULL, &square, LAST, &TENSOR(buffer, LW_F16, 4, 4)));
    ACCEPTED(call(NULL, &square, LAST, &F32(buffer + 16, 4, 4)));

    lw_tensor repeated = strided(OUT, SIZES(0, 1)), shingled = strided(OUT, SIZES(7, 1));
    REFUSED(OVERLAP, "out", call(NULL, &X, LAST, &repeated));
    REFUSED(OVERLAP, "out", call(NULL, &X, LAST, &shingled));

    const int64_t *columns = SIZES(8, 1), *every_second = SIZES(8, 2);
    lw_tensor left = strided(square, columns), right = strided(F32(buffer + 4, 4, 4), columns);
    lw_tensor middle = strided(F32(buffer + 3, 4, 4), columns);
    lw_tensor even = strided(square, every_second);
    lw_tensor odd = strided(F32(buffer + 1, 4, 4), every_second);
    ACCEPTED(call(NULL, &left, LAST, &right));
    ACCEPTED(call(NULL, &odd, LAST, &even));
    REFUSED(OVERLAP, "out", call(NULL, &left, LAST, &middle));
    REFUSED(OVERLAP, "out", call(NULL, &left, LAST, &odd));
}

static void test_context(operator_call *call) {
    lw_context context = LW_CONTEXT_INIT;
    context.threads = -1;
    REFUSED(VALUE, "context", call(&context, &X, LAST, &OUT));
    context.threads = 0;
    context.scratch = &memory.out[1];
    context.scratch_size = LW_SCRATCH_PER_THREAD;
    REFUSED(OVERLAP, "context", call(&context, &X, LAST, &OUT));
}

static void test_axes(operator_call *call) {
    static const int outside[] = {2, -3, 31, -32, 32, -33, 64, 1000};
    for (size_t i = 0; i < LENGTH(outside); i++)
        REFUSED(AXIS, "axes", call(NULL, &X, LW_AXIS(outside[i]), &OUT));
    REFUSED(AXIS, "axes", call(NULL, &X, LW_AXIS(1) | LW_AXIS(-1), &OUT));
    for (int plain = -2; plain < 2; plain++) {
        REFUSED(AXIS, "axes", call(NULL, &X, (lw_axes)plain, &OUT));
        CHECK(strstr(lw_last_error(), "LW_AXIS"));
    }
}

static void test_a_message_says_what_was_given_and_expected(void) {
    REFUSED(SHAPE, "out", softmax(NULL, &X, LAST, &F32(memory.out, 4, 7)));
    CHECK(strstr(lw_last_error(), "[4, 7]") && strstr(lw_last_error(), "[4, 8]"));
}

static void test_nine_dimensions_that_do_not_merge(void) {
    static float input[512], output[512];
    lw_tensor x =
        strided(F32(input, 2, 2, 2, 2, 2, 2, 2, 2, 2), SIZES(1, 2, 4, 8, 16, 32, 64, 128, 256));
    REFUSED(UNSUPPORTED, "x", softmax(NULL, &x, LAST, &F32(output, 2, 2, 2, 2, 2, 2, 2, 2, 2)));
}

/* A struct that was zeroed, not initialised, and of which no more than `size` may be read. */
static void test_struct_sizes(void) {
    void *zeroed = guarded(sizeof(size_t));
    lw_rotation *rotation = NULL;
    REFUSED(VALUE, "context", softmax(zeroed, &X, LAST, &OUT));
    REFUSED(VALUE, "info", lw_get_info(zeroed));
    REFUSED(VALUE, "options", lw_softmax(NULL, &X, LAST, zeroed, &OUT));
    REFUSED(VALUE, "options", lw_layer_norm(NULL, &X, LAST, zeroed, &OUT));
    REFUSED(VALUE, "options", lw_group_norm(NULL, &X, 2, zeroed, &OUT));
    REFUSED(VALUE, "options", lw_rope(NULL, &X, &X, &X, zeroed, &OUT));
    REFUSED(VALUE, "norm", lw_rms_norm_rope(NULL, &X, zeroed, &X, &X, NULL, &OUT));
    REFUSED(VALUE, "options", lw_rope_tables(NULL, &OTHER(4), 8, zeroed, &X, &OUT));
    REFUSED(VALUE, "options", lw_rotation_create(8, zeroed, &rotation));
    REFUSED(VALUE, "context", lw_device_free(zeroed, CPU, NULL));
    REFUSED(VALUE, "gradients", lw_softmax_backward(NULL, &X, LAST, NULL, NULL, zeroed));
    REFUSED(VALUE, "gradients", lw_rms_norm_backward(NULL, &X, LAST, NULL, zeroed));
    REFUSED(VALUE, "options", lw_logsumexp_backward(NULL, &X, LAST, zeroed, &GRADIENTS(.x = &OUT)));
    REFUSED(VALUE, "options", lw_group_norm_backward(NULL, &X, 2, zeroed, &GRADIENTS(.x = &OUT)));

    /* An option from a later header must not be dropped in silence. */
    struct {
        lw_softmax_options known;
        size_t added;
    } later = {LW_SOFTMAX_OPTIONS_INIT, 1};
    later.known.size = sizeof later;
    REFUSED(VALUE, "options", lw_softmax(NULL, &X, LAST, &later.known, &OUT));
    CHECK(strstr(lw_last_error(), "newer"));
    later.known.size = offsetof(lw_softmax_options, mask) + 4; /* half of a pointer */
    REFUSED(VALUE, "options", lw_softmax(NULL, &X, LAST, &later.known, &OUT));
    REFUSED(VALUE, "info", lw_get_info(&(lw_info){.size = sizeof(lw_info) + 8}));
}

/* ---- Each operator's own arguments ----------------------------------------------------------- */

#define SOFTMAX(axes, ...)                                                                         \
    lw_softmax(NULL, &X, axes,                                                                     \
               &(lw_softmax_options){.size = sizeof(lw_softmax_options), __VA_ARGS__}, &OUT)

static void test_softmax_options(void) {
    REFUSED(VALUE, "scale", SOFTMAX(LAST, .scale = NAN));
    REFUSED(VALUE, "scale", SOFTMAX(LAST, .scale = INFINITY));
    REFUSED(VALUE, "softcap", SOFTMAX(LAST, .softcap = -1));
    REFUSED(VALUE, "softcap", SOFTMAX(LAST, .softcap = NAN));
    REFUSED(VALUE, "masked_rows", SOFTMAX(LAST, .masked_rows = (lw_masked_rows)2));
    REFUSED(VALUE, "causal", SOFTMAX(LW_AXIS(0), .causal = true));
    REFUSED(TYPE, "mask", SOFTMAX(LAST, .mask = &TENSOR(memory.other, LW_I32, 8)));
    REFUSED(SHAPE, "mask", SOFTMAX(LAST, .mask = &OTHER(4)));
    REFUSED(SHAPE, "mask", SOFTMAX(LAST, .mask = &OTHER(1, 4, 8)));
    REFUSED(VALUE, "mask", SOFTMAX(LAST, .mask = &F32(NULL, 8)));
    REFUSED(OVERLAP, "out", SOFTMAX(LAST, .mask = &F32(memory.out, 8)));
    REFUSED(SHAPE, "sink", SOFTMAX(LAST, .sink = &OTHER(4)));
    REFUSED(SHAPE, "sink", SOFTMAX(LAST, .sink = &OTHER(4, 8)));
    REFUSED(SHAPE, "out", lw_logsumexp(NULL, &X, LAST, NULL, &OUT));
}

#define NORM(function, ...)                                                                        \
    function(NULL, &X, LAST, &(lw_norm_options){.size = sizeof(lw_norm_options), __VA_ARGS__}, &OUT)

static void test_norm_options(void) {
    REFUSED(VALUE, "eps", NORM(lw_layer_norm, .eps = -1e-5));
    REFUSED(VALUE, "eps", NORM(lw_rms_norm, .eps = NAN));
    REFUSED(VALUE, "weight_offset", NORM(lw_rms_norm, .weight_offset = INFINITY));
    REFUSED(SHAPE, "weight", NORM(lw_layer_norm, .weight = &OTHER(4)));
    REFUSED(SHAPE, "bias", NORM(lw_layer_norm, .bias = &OTHER(2, 8)));
    REFUSED(TYPE, "weight", NORM(lw_rms_norm, .weight = &TENSOR(memory.other, LW_I32, 8)));
    REFUSED(OVERLAP, "out", NORM(lw_rms_norm, .weight = &F32(memory.out[3], 8)));
    REFUSED(VALUE, "sum", NORM(lw_rms_norm, .residual = &OTHER(4, 8)));
    REFUSED(VALUE, "residual", NORM(lw_rms_norm, .sum = &OTHER(4, 8)));
    REFUSED(SHAPE, "residual", NORM(lw_rms_norm, .residual = &OTHER(1, 8), .sum = &X));
    REFUSED(OVERLAP, "out", NORM(lw_rms_norm, .residual = &OTHER(4, 8), .sum = &OUT));
    ACCEPTED(NORM(lw_rms_norm, .residual = &OTHER(4, 8), .sum = &OTHER(4, 8)));
    REFUSED(VALUE, "stats", NORM(lw_rms_norm, .stats = &STATE(8)));
    REFUSED(VALUE, "stats", NORM(lw_layer_norm, .stats = &STATE(0)));
    REFUSED(VALUE, "groups", lw_group_norm(NULL, &X, 3, NULL, &OUT));
    REFUSED(VALUE, "groups", lw_group_norm(NULL, &X, 0, NULL, &OUT));
    REFUSED(SHAPE, "x", lw_group_norm(NULL, &F32(memory.x, 8), 1, NULL, &F32(memory.out, 8)));
}

static void test_statistics(void) {
    lw_tensor per_row = F32(memory.out, 4);
    REFUSED(VALUE, "correction", lw_mean_var(NULL, &X, LAST, NAN, &per_row, NULL));
    REFUSED(SHAPE, "variance", lw_mean_var(NULL, &X, LAST, 0, &per_row, &OTHER(8)));
    REFUSED(OVERLAP, "mean", lw_mean_var(NULL, &X, LAST, 0, &per_row, &per_row));

    lw_welford state = STATE(8), narrow = {8, OTHER(LW_MOMENTS, 4)};
    REFUSED(VALUE, "state", lw_welford_update(NULL, &X, LAST, NULL));
    REFUSED(VALUE, "chunk", lw_welford_update(NULL, NULL, LAST, &state));
    REFUSED(VALUE, "state", lw_welford_update(NULL, &X, LAST, &STATE(-1)));
    REFUSED(TYPE, "state", lw_welford_update(NULL, &X, LAST, &narrow));
    REFUSED(SHAPE, "state", lw_welford_update(NULL, &X, LW_AXIS(0), &state));
    REFUSED(VALUE, "other", lw_welford_merge(NULL, NULL, &state));
    REFUSED(VALUE, "statistic", lw_welford_read(NULL, &state, (lw_statistic)4, 0, &per_row));
    REFUSED(SHAPE, "out", lw_welford_read(NULL, &state, LW_MEAN, 0, &OUT));
    CHECK(state.count == 8);
}

static void test_lanes(void) {
    const lw_other_lanes copy = LW_OTHER_LANES_COPY;
    lw_lanes in = {8, memory.other[0], memory.other[2]}, out = {8, memory.out[0], memory.out[1]};
    lw_lanes fewer = {7, out.mean, out.m2}, shifted = {8, in.mean + 1, in.m2};
    REFUSED(VALUE, "chunk", lw_lanes_update(NULL, LW_F32, 8, 1, &in, copy, &out));
    REFUSED(TYPE, "dtype", lw_lanes_update(memory.x, LW_F64, 8, 1, &in, copy, &out));
    REFUSED(VALUE, "length", lw_lanes_update(memory.x, LW_F32, 9, 1, &in, copy, &out));
    REFUSED(VALUE, "length", lw_lanes_update(memory.x, LW_F32, -1, 1, &in, copy, &out));
    REFUSED(VALUE, "in", lw_lanes_update(memory.x, LW_F32, 8, 1, NULL, copy, &out));
    REFUSED(SHAPE, "out", lw_lanes_update(memory.x, LW_F32, 7, 1, &in, copy, &fewer));
    REFUSED(OVERLAP, "out", lw_lanes_update(memory.x, LW_F32, 8, 1, &in, copy, &shifted));

    float *mean = memory.out[0], *variance = memory.out[1];
    REFUSED(VALUE, "counts", lw_lanes_finalize(&in, NULL, mean, variance));
    REFUSED(VALUE, "counts", lw_lanes_finalize(&in, &(lw_lane_counts){.tail = -1}, mean, variance));
    REFUSED(VALUE, "counts",
            lw_lanes_finalize(&in, &(lw_lane_counts){.head_lanes = 9}, mean, variance));
}

#define ROPE(table, ...)                                                                           \
    lw_rope(NULL, &X, table, table,                                                                \
            &(lw_rope_options){.size = sizeof(lw_rope_options), __VA_ARGS__}, &OUT)

static void test_rope(void) {
    lw_tensor positions = TENSOR(memory.positions, LW_I64, 4);
    REFUSED(VALUE, "sin", lw_rope(NULL, &X, &OTHER(1, 8), NULL, NULL, &OUT));
    REFUSED(SHAPE, "cos", ROPE(&OTHER(8), .per_pair = false));
    REFUSED(SHAPE, "cos", ROPE(&OTHER(4, 4), .per_pair = false));
    REFUSED(SHAPE, "cos", ROPE(&OTHER(4, 1), .per_pair = false));
    REFUSED(SHAPE, "cos", ROPE(&OTHER(4, 8), .per_pair = true));
    REFUSED(VALUE, "pairing", ROPE(&OTHER(4, 8), .pairing = (lw_pairing)2));
    REFUSED(OVERLAP, "out", ROPE(&F32(memory.out, 1, 8), .per_pair = false));
    REFUSED(TYPE, "positions", ROPE(&OTHER(4, 8), .positions = &OTHER(4)));
    ACCEPTED(ROPE(&OTHER(4, 8), .positions = &positions));
    REFUSED(INDEX, "positions", ROPE(&OTHER(3, 8), .positions = &positions));
    REFUSED(SHAPE, "x", rope(NULL, &F32(memory.x, 4, 7), LAST, &F32(memory.out, 4, 7)));
    REFUSED(SHAPE, "sin", lw_rope_tables(NULL, &positions, 8, NULL, &OUT, &OTHER(4, 4)));
    REFUSED(OVERLAP, "cos", lw_rope_tables(NULL, &positions, 8, NULL, &OUT, &OUT));
}

#define ROTATION(...)                                                                              \
    lw_rotation_create(                                                                            \
        8, &(lw_rotation_options){.size = sizeof(lw_rotation_options), __VA_ARGS__}, &rotation)

static void test_rotations(void) {
    lw_rotation *rotation = NULL;
    REFUSED(VALUE, "rotation", lw_rotation_create(8, NULL, NULL));
    REFUSED(VALUE, "dim", lw_rotation_create(-2, NULL, &rotation));
    REFUSED(VALUE, "start", ROTATION(.start = 9));
    REFUSED(VALUE, "length", ROTATION(.start = 4, .length = 6));
    REFUSED(VALUE, "blocks", ROTATION(.length = 8, .blocks = SIZES(3, 5), .block_count = 2));
    REFUSED(VALUE, "blocks", ROTATION(.length = 8, .blocks = SIZES(2, 4), .block_count = 2));
    REFUSED(VALUE, "blocks", ROTATION(.length = 8, .block_count = 2));
    REFUSED(SHAPE, "matrix", lw_rotation_from_matrix(&X, &rotation));
    lw_tensor elsewhere = F32(memory.x, 4, 4);
    elsewhere.device.index = 1;
    REFUSED(UNSUPPORTED, "matrix", lw_rotation_from_matrix(&elsewhere, &rotation));
    CHECK(rotation == NULL);

    CHECK_OK(lw_rotation_create(4, NULL, &rotation));
    REFUSED(SHAPE, "rotation", ROPE(&OTHER(4, 4), .rotation = rotation));
    REFUSED(SHAPE, "out", lw_rotation_matrix(rotation, &OUT));
    REFUSED(VALUE, "matrix", ROPE(&OTHER(4, 8), .rotation = rotation, .matrix = &OTHER(4, 4)));
    lw_rotation_destroy(rotation);

    const lw_tensor square = strided(OTHER(8, 8), SIZES(1, 1));
    const lw_tensor in_out = strided(F32(memory.out, 8, 8), SIZES(1, 1));
    ACCEPTED(ROPE(&OTHER(4, 8), .matrix = &square));
    REFUSED(VALUE, "per_pair", ROPE(&OTHER(4, 4), .matrix = &square, .per_pair = true));
    REFUSED(OVERLAP, "out", ROPE(&OTHER(4, 8), .matrix = &in_out));
    REFUSED(SHAPE, "matrix", ROPE(&OTHER(4, 8), .matrix = &OTHER(4, 4)));
    REFUSED(SHAPE, "matrix", ROPE(&OTHER(4, 8), .matrix = &OTHER(4, 8)));
    REFUSED(UNSUPPORTED, "matrix", ROPE(&OTHER(4, 8), .matrix = &elsewhere));
}

/* ---- Gradients ------------------------------------------------------------------------------- */

typedef lw_status backward_call(const lw_tensor *x, const lw_gradients *gradients);

static lw_status softmax_backward(const lw_tensor *x, const lw_gradients *gradients) {
    return lw_softmax_backward(NULL, x, LAST, NULL, NULL, gradients);
}
static lw_status log_softmax_backward(const lw_tensor *x, const lw_gradients *gradients) {
    return lw_log_softmax_backward(NULL, x, LAST, NULL, NULL, gradients);
}
static lw_status layer_norm_backward(const lw_tensor *x, const lw_gradients *gradients) {
    return lw_layer_norm_backward(NULL, x, LAST, NULL, gradients);
}
static lw_status rms_norm_backward(const lw_tensor *x, const lw_gradients *gradients) {
    return lw_rms_norm_backward(NULL, x, LAST, NULL, gradients);
}
static lw_status group_norm_backward(const lw_tensor *x, const lw_gradients *gradients) {
    return lw_group_norm_backward(NULL, x, 2, NULL, gradients);
}

static void test_gradients(backward_call *call) {
    lw_tensor repeated = strided(OUT, SIZES(0, 1));
    ACCEPTED(call(&OTHER(4, 8), &GRADIENTS(.x = &OUT)));
    REFUSED(VALUE, "x", call(NULL, &GRADIENTS(.x = &OUT)));
    REFUSED(VALUE, "x", call(&F32(memory.x, INT64_C(1) << 62, 8), &GRADIENTS(.x = &OUT)));
    REFUSED(VALUE, "gradients", call(&X, NULL));
    REFUSED(VALUE, "out_gradient", call(&X, &(lw_gradients){sizeof(lw_gradients), .x = &OUT}));
    REFUSED(VALUE, "x_gradient", call(&X, &GRADIENTS(.x = NULL)));
    REFUSED(SHAPE, "out_gradient", call(&OTHER(2, 8), &GRADIENTS(.x = &F32(memory.out, 2, 8))));
    REFUSED(SHAPE, "x_gradient", call(&X, &GRADIENTS(.x = &F32(memory.out, 1, 8))));
    REFUSED(TYPE, "x_gradient", call(&X, &GRADIENTS(.x = &TENSOR(memory.out, LW_I32, 4, 8))));
    REFUSED(OVERLAP, "x_gradient", call(&X, &GRADIENTS(.x = &repeated)));
    REFUSED(OVERLAP, "x_gradient", call(&OUT, &GRADIENTS(.x = &OUT)));
    REFUSED(OVERLAP, "x_gradient", call(&OUT, &GRADIENTS(.x = &X)));
    REFUSED(VALUE, "gradients",
            call(&X, &GRADIENTS(.x = &OUT, .bias = &OTHER(8), .mask = &OTHER(8))));
}

static void test_each_backward_function(void) {
    lw_softmax_options capped = LW_SOFTMAX_OPTIONS_INIT;
    capped.softcap = 30;
    lw_tensor row = OTHER(8), per_row = OTHER(4, 1);
    ACCEPTED(lw_softmax_backward(NULL, NULL, LAST, NULL, &X, &GRADIENTS(.x = &OUT)));
    REFUSED(VALUE, "x", lw_softmax_backward(NULL, NULL, LAST, &capped, &X, &GRADIENTS(.x = &OUT)));
    REFUSED(AXIS, "axes", lw_softmax_backward(NULL, &X, 1, NULL, NULL, &GRADIENTS(.x = &OUT)));
    REFUSED(VALUE, "sink", softmax_backward(&X, &GRADIENTS(.x = &OUT, .sink = &per_row)));
    REFUSED(SHAPE, "mask_gradient", softmax_backward(&X, &GRADIENTS(.x = &OUT, .mask = &OTHER(4))));
    REFUSED(SHAPE, "out_gradient",
            lw_logsumexp_backward(NULL, &X, LAST, NULL, &GRADIENTS(.x = &OUT)));

    REFUSED(SHAPE, "sum_gradient", rms_norm_backward(&X, &GRADIENTS(.x = &OUT, .sum = &row)));
    REFUSED(SHAPE, "bias_gradient",
            layer_norm_backward(&X, &GRADIENTS(.x = &OUT, .bias = &OTHER(4))));
    REFUSED(OVERLAP, "weight_gradient",
            layer_norm_backward(&X, &GRADIENTS(.x = &OUT, .weight = &row, .bias = &row)));
    REFUSED(VALUE, "groups", lw_group_norm_backward(NULL, &X, 3, NULL, &GRADIENTS(.x = &OUT)));

    REFUSED(VALUE, "correction", lw_mean_var_backward(NULL, &X, LAST, NAN, &per_row, NULL, &OUT));
    REFUSED(SHAPE, "variance_gradient", lw_mean_var_backward(NULL, &X, LAST, 0, NULL, &row, &OUT));
    REFUSED(OVERLAP, "x_gradient", lw_mean_var_backward(NULL, &X, LAST, 0, &per_row, NULL, &X));

    lw_tensor table = OTHER(1, 8);
    ACCEPTED(lw_rope_backward(NULL, &X, &table, &table, NULL, &X));
    REFUSED(VALUE, "out_gradient", lw_rope_backward(NULL, NULL, &table, &table, NULL, &OUT));
    REFUSED(SHAPE, "x_gradient",
            lw_rope_backward(NULL, &X, &table, &table, NULL, &F32(memory.out, 32)));
}

/* ---- Devices --------------------------------------------------------------------------------- */

static void test_devices(void) {
    static const lw_device absent[] = {{LW_CPU, 1}, {LW_CUDA, -1}, {LW_DEVICE_KINDS, 0}};
    void *data = &memory;
    for (size_t i = 0; i < LENGTH(absent); i++) {
        REFUSED(UNSUPPORTED, "device", lw_device_probe(absent[i]));
        REFUSED(UNSUPPORTED, "device", lw_device_allocate(NULL, absent[i], 8, &data));
        REFUSED(UNSUPPORTED, "device", lw_device_free(NULL, absent[i], data));
        REFUSED(UNSUPPORTED, "device", lw_device_write(NULL, absent[i], memory.out, memory.x, 8));
        REFUSED(UNSUPPORTED, "device", lw_device_read(NULL, absent[i], memory.out, memory.x, 8));
    }
    REFUSED(VALUE, "data", lw_device_allocate(NULL, CPU, 8, NULL));
    REFUSED(MEMORY, "bytes", lw_device_allocate(NULL, CPU, SIZE_MAX, &data));
    REFUSED(VALUE, "to", lw_device_write(NULL, CPU, NULL, memory.x, 8));
    REFUSED(VALUE, "from", lw_device_read(NULL, CPU, memory.out, NULL, 8));
    CHECK(data == &memory);
}

int main(void) {
    require_isa();
    memcpy(memory.x, random_floats(32), sizeof memory.x);
    memcpy(memory.out, random_floats(32), sizeof memory.out);
    memcpy(memory.other, random_floats(32), sizeof memory.other);
    memcpy(memory.positions, SIZES(0, 1, 2, 3), sizeof memory.positions);
    before = memory;

    operator_call *const on_axes[] = {softmax, log_softmax, layer_norm, rms_norm};
    operator_call *const all[] = {softmax, log_softmax, layer_norm, rms_norm, group_norm, rope};
    for (size_t i = 0; i < LENGTH(on_axes); i++)
        test_axes(on_axes[i]);
    for (size_t i = 0; i < LENGTH(all); i++) {
        test_tensors(all[i]);
        test_sizes_that_overflow(all[i]);
        test_overlap(all[i]);
        test_context(all[i]);
    }
    test_a_message_says_what_was_given_and_expected();
    test_nine_dimensions_that_do_not_merge();
    test_struct_sizes();
    test_softmax_options();
    test_norm_options();
    test_statistics();
    test_lanes();
    test_rope();
    test_rotations();
    backward_call *const backward[] = {softmax_backward, log_softmax_backward, layer_norm_backward,
                                       rms_norm_backward, group_norm_backward};
    for (size_t i = 0; i < LENGTH(backward); i++)
        test_gradients(backward[i]);
    test_each_backward_function();
    test_devices();
    return finish();
}
