/* What the C API accepts that Python never passes: defaults, absent parts, odd addresses. */
#include "harness.h"

#include <math.h>
#include <string.h>

static float x[2][4] = {{1, 2, 3, 4}, {-1, 1, -1, 1}}, out[2][4];

static void test_info(void) {
    lw_info info = LW_INFO_INIT;
    CHECK_OK(lw_get_info(&info));
    CHECK(strcmp(info.version, LW_VERSION) == 0);
    CHECK(strstr(info.isas, info.isa) && strstr(info.isas, "scalar"));
    CHECK(info.threads >= 1);

    /* Every other test skips an ISA that the library does not find, so it must find them. */
#if defined(__x86_64__) && !defined(SOME_ISAS_LEFT_OUT)
    CHECK(!strstr(info.isas, "avx2") == !__builtin_cpu_supports("avx2"));
    CHECK(!strstr(info.isas, "avx512") == !__builtin_cpu_supports("avx512bw"));
    CHECK(!strstr(info.isas, "avx512bf16") == !__builtin_cpu_supports("avx512bf16"));
#elif defined(__aarch64__) && !defined(SOME_ISAS_LEFT_OUT)
    CHECK(strstr(info.isas, "neon"));
#endif
}

static void test_null_options_are_the_defaults(void) {
    float small[2] = {-1e-3f, 1e-3f}, y[2];
    CHECK_OK(lw_layer_norm(NULL, &F32(small, 2), LAST, NULL, &F32(y, 2)));
    CHECK_NEAR(y[1], 1e-3 / sqrt(1e-6 + 1e-5), 3e-6);
    CHECK_OK(lw_group_norm(NULL, &F32(small, 1, 2), 1, NULL, &F32(y, 1, 2)));
    CHECK_NEAR(y[1], 1e-3 / sqrt(1e-6 + 1e-5), 3e-6);
    CHECK_OK(lw_rms_norm(NULL, &F32(small, 2), LAST, NULL, &F32(y, 2)));
    CHECK_NEAR(y[1], 1e-3 / sqrt(1e-6 + 1e-6), 4e-6);

    float zeros[4] = {0}, ones[4] = {1, 1, 1, 1};
    CHECK_OK(lw_rope(NULL, &F32(x, 4), &F32(zeros, 4), &F32(ones, 4), NULL, &F32(out, 4)));
    CHECK(same_bytes(out, (float[]){-3, -4, 1, 2}, sizeof out[0]));
}

static void test_forms_of_a_statistic(void) {
    float mean[2], variance[2];
    CHECK_OK(lw_mean_var(NULL, &F32(x, 2, 4), LAST, 0, &F32(mean, 2), NULL));
    CHECK_OK(lw_mean_var(NULL, &F32(x, 2, 4), LAST, 0, NULL, &F32(variance, 2, 1)));
    CHECK(mean[0] == 2.5f && mean[1] == 0 && variance[0] == 1.25f && variance[1] == 1);

    lw_tensor scalar = {.data = mean, .dtype = LW_F32};
    CHECK_OK(lw_mean_var(NULL, &F32(x, 2, 4), LW_ALL_AXES, 0, &scalar, NULL));
    CHECK(mean[0] == 1.25f);
}

static void test_with_no_axis_each_element_is_a_row(void) {
    CHECK_OK(lw_logsumexp(NULL, &F32(x, 2, 4), LW_NO_AXIS, NULL, &F32(out, 2, 4)));
    CHECK(same_bytes(out, x, sizeof x));
}

static void test_a_rotation_writes_the_pairing_that_it_reads(void) {
    lw_rotation_options options = LW_ROTATION_OPTIONS_INIT;
    options.pairing = LW_INTERLEAVED;
    lw_rotation *rotation = NULL;
    float matrix[4][4];
    CHECK_OK(lw_rotation_create(4, &options, &rotation));
    CHECK_OK(lw_rotation_matrix(rotation, &F32(matrix, 4, 4)));
    CHECK(matrix[0][1] == 1 && matrix[1][0] == -1);
    lw_rotation_destroy(rotation);
}

static void test_empty_tensors_need_no_data(void) {
    CHECK_OK(lw_softmax(NULL, &F32(NULL, 10, 0), LAST, NULL, &F32(NULL, 10, 0)));
    CHECK_OK(lw_layer_norm(NULL, &F32(NULL, 0, 10), LAST, NULL, &F32(NULL, 0, 10)));
    CHECK_OK(lw_logsumexp(NULL, &F32(NULL, 2, 0), LAST, NULL, &F32(out, 2)));
    CHECK(out[0][0] == -INFINITY && out[0][1] == -INFINITY);
}

static void test_the_highest_rank(void) {
    int64_t shape[LW_MAX_RANK];
    for (int i = 0; i < LW_MAX_RANK; i++)
        shape[i] = i == 0 ? 2 : i == LW_MAX_RANK - 1 ? 4 : 1;
    lw_tensor input = {.data = x, .dtype = LW_F32, .rank = LW_MAX_RANK, .shape = shape};
    float mean[4];
    lw_tensor output = input;
    output.data = mean;
    output.rank--;
    output.shape++;
    CHECK_OK(lw_mean_var(NULL, &input, LW_AXIS(-LW_MAX_RANK), 0, &output, NULL));
    CHECK(same_bytes(mean, (float[]){0, 1.5f, 1, 2.5f}, sizeof mean));
}

static void test_data_at_an_odd_address(void) {
    enum { ROWS = 3, COLUMNS = 100, BYTES = ROWS * COLUMNS * sizeof(float) };
    float *values = random_floats(ROWS * COLUMNS), expected[ROWS][COLUMNS];
    char *odd = guarded(BYTES + 1);
    for (int axis = 0; axis < 2; axis++) {
        lw_tensor aligned = F32(values, ROWS, COLUMNS), unaligned = F32(odd, ROWS, COLUMNS);
        memcpy(odd, values, BYTES);
        CHECK_OK(lw_softmax(NULL, &aligned, LW_AXIS(axis), NULL, &F32(expected, ROWS, COLUMNS)));
        CHECK_OK(lw_softmax(NULL, &unaligned, LW_AXIS(axis), NULL, &unaligned));
        CHECK(same_bytes(odd, expected, BYTES));
    }
}

static void test_rms_norm_takes_a_bias(void) {
    lw_norm_options options = LW_RMS_NORM_OPTIONS_INIT;
    options.bias = &F32(x[0], 4);
    CHECK_OK(lw_rms_norm(NULL, &F32(x[1], 4), LAST, &options, &F32(out, 4)));
    for (int i = 0; i < 4; i++)
        CHECK_NEAR(out[0][i], x[1][i] + x[0][i], 5e-6);
}

static void test_an_empty_state_is_not_read(void) {
    double moments[LW_MOMENTS] = {NAN, NAN, NAN, NAN}, m2;
    lw_welford state = {0, TENSOR(moments, LW_F64, LW_MOMENTS, 1)};
    CHECK_OK(lw_welford_update(NULL, &F32(x[0], 4), LAST, &state));
    CHECK_OK(lw_welford_read(NULL, &state, LW_M2, 0, &TENSOR(&m2, LW_F64, 1)));
    CHECK(state.count == 4 && m2 == 5);
    CHECK(moments[LW_MOMENT_MEAN] + moments[LW_MOMENT_MEAN_TAIL] == 2.5);
    CHECK(moments[LW_MOMENT_M2] == 5 && moments[LW_MOMENT_EXPONENT] == 0);
}

static void test_a_rotation_keeps_no_pointer(void) {
    float matrix[2][2] = {{0, 2}, {3, 0}}, zeros[2] = {0, 0}, ones[2] = {1, 1};
    lw_rotation *rotation = NULL;
    CHECK_OK(lw_rotation_from_matrix(&F32(matrix, 2, 2), &rotation));
    memset(matrix, 0, sizeof matrix);

    lw_rope_options options = LW_ROPE_OPTIONS_INIT;
    options.rotation = rotation;
    CHECK_OK(lw_rope(NULL, &F32(x, 2), &F32(zeros, 2), &F32(ones, 2), &options, &F32(out, 2)));
    CHECK(out[0][0] == 6 && out[0][1] == 2 && lw_rotation_length(rotation) == 2);
    lw_rotation_destroy(rotation);
    lw_rotation_destroy(NULL);
}

static void test_rope_with_a_matrix_tensor(void) {
    float transposed[2][2] = {{0, 3}, {2, 0}}, zeros[2] = {0, 0}, ones[2] = {1, 1};
    lw_tensor matrix = F32(transposed, 2, 2);
    matrix.strides = SIZES(1, 2);
    lw_rope_options options = LW_ROPE_OPTIONS_INIT;
    options.matrix = &matrix;
    CHECK_OK(lw_rope(NULL, &F32(x, 2), &F32(zeros, 2), &F32(ones, 2), &options, &F32(out, 2)));
    CHECK(out[0][0] == 6 && out[0][1] == 2);
    CHECK_OK(
        lw_rope_backward(NULL, &F32(x, 2), &F32(zeros, 2), &F32(ones, 2), &options, &F32(out, 2)));
    CHECK(out[0][0] == 4 && out[0][1] == 3);
}

/* Only the size is readable, as if from a header that had no field yet. */
static void *make_empty_struct(void) {
    size_t *size = guarded(sizeof *size);
    *size = sizeof *size;
    return size;
}

static void test_missing_fields_take_the_operators_defaults(void) {
    void *empty = make_empty_struct();
    float tiny[2] = {-1e-3F, 1e-3F}, zeros[2] = {0, 0}, ones[2] = {1, 1};
    const lw_tensor input = F32(tiny, 1, 2), output = F32(out, 1, 2);
    const lw_tensor cos = F32(ones, 1, 2), sin = F32(zeros, 1, 2);
    CHECK_OK(lw_softmax(empty, &input, LAST, empty, &output));
    CHECK_NEAR(out[0][1], 0.5005, 1e-6);
    CHECK_OK(lw_layer_norm(empty, &input, LAST, empty, &output));
    CHECK_NEAR(out[0][1], sqrt(1. / 11), 1e-5);
    CHECK_OK(lw_rms_norm(empty, &input, LAST, empty, &output));
    CHECK_NEAR(out[0][1], sqrt(0.5), 1e-5);
    CHECK_OK(lw_group_norm(empty, &input, 1, empty, &output));
    CHECK_NEAR(out[0][1], sqrt(1. / 11), 1e-5);
    CHECK_OK(lw_rms_norm_rope(empty, &input, empty, &cos, &sin, empty, &output));
    CHECK_NEAR(out[0][1], sqrt(0.5), 1e-5);
    CHECK_OK(
        lw_rope_tables(empty, &F32(ones, 1), 4, empty, &F32(out[0], 1, 4), &F32(out[1], 1, 4)));
    CHECK_NEAR(out[1][1], 0.00999983, 1e-7);

    const lw_gradients gradients = {offsetof(lw_gradients, weight), &cos, NULL, &output,
                                    .sink = &cos};
    CHECK_OK(lw_rms_norm_backward(empty, &input, LAST, empty, &gradients));
    CHECK_NEAR(out[0][1] / 1000, sqrt(0.5), 1e-5);

    lw_rotation *rotation = NULL;
    CHECK_OK(lw_rotation_create(6, empty, &rotation));
    CHECK(lw_rotation_length(rotation) == 6);
    lw_rotation_destroy(rotation);

    lw_info info = {.size = offsetof(lw_info, isas)};
    CHECK_OK(lw_get_info(&info));
    CHECK(info.size == offsetof(lw_info, isas) && info.isa && !info.isas && !info.threads);
}

int main(void) {
    require_isa();
    test_info();
    test_null_options_are_the_defaults();
    test_forms_of_a_statistic();
    test_with_no_axis_each_element_is_a_row();
    test_a_rotation_writes_the_pairing_that_it_reads();
    test_empty_tensors_need_no_data();
    test_the_highest_rank();
    test_data_at_an_odd_address();
    test_rms_norm_takes_a_bias();
    test_an_empty_state_is_not_read();
    test_a_rotation_keeps_no_pointer();
    test_rope_with_a_matrix_tensor();
    test_missing_fields_take_the_operators_defaults();
    return finish();
}
