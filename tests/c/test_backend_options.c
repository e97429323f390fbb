/* A back end is given only the options that it lists. This program has its own table of back ends,
 * with a mock in Sophgo's entry. */
#include "core/backend.h"
#include "harness.h"

static int call_count;

static lw_status count_softmax(const lw_context *context, const lw_problem *problem,
                               const lw_softmax_args *args) {
    (void)context, (void)problem, (void)args;
    call_count++;
    return LW_OK;
}

static lw_status count_norm(const lw_context *context, const lw_problem *problem,
                            const lw_norm_args *args) {
    (void)args;
    return count_softmax(context, problem, NULL);
}

static lw_status count_mean_var(const lw_context *context, const lw_problem *problem,
                                const lw_mean_var_args *args) {
    (void)args;
    return count_softmax(context, problem, NULL);
}

static lw_status count_rope(const lw_context *context, const lw_problem *problem,
                            const lw_rope_args *args) {
    (void)args;
    return count_softmax(context, problem, NULL);
}

const lw_backend lw_sophgo_backend = {.softmax = count_softmax,
                                      .norm = count_norm,
                                      .mean_var = count_mean_var,
                                      .rope = count_rope,
                                      .options = 1 << LW_OPTION_SCALE};

static float memory[4];

#define ON_MOCK(...)                                                                               \
    (&(lw_tensor){memory, LW_F32, LENGTH(SIZES(__VA_ARGS__)), SIZES(__VA_ARGS__),                  \
                  .device = {LW_SOPHGO, 0}})
#define OPTIONS(type, ...) (&(type){sizeof(type), __VA_ARGS__})

static bool is_rejected(const char *option, lw_status status) {
    return status == LW_ERROR_UNSUPPORTED && blames(option);
}

int main(void) {
    const lw_tensor *x = ON_MOCK(2);
    lw_tensor other = *x, half = *ON_MOCK(1);
    other.data = half.data = memory + 2;

    CHECK_OK(lw_softmax(NULL, x, LAST, OPTIONS(lw_softmax_options, .scale = 2), x));
    CHECK_OK(lw_rms_norm(NULL, x, LAST, OPTIONS(lw_norm_options, .eps = 0), x));
    CHECK_OK(lw_mean_var(NULL, x, LAST, 0, &half, NULL));
    CHECK_OK(lw_rope(NULL, x, &other, &other, NULL, x));

    CHECK(is_rejected("softcap",
                      lw_softmax(NULL, x, LAST, OPTIONS(lw_softmax_options, .softcap = 1), x)));
    CHECK(is_rejected("masked_rows",
                      lw_softmax(NULL, x, LAST,
                                 OPTIONS(lw_softmax_options, .masked_rows = LW_MASKED_ROWS_ZERO),
                                 x)));
    CHECK(is_rejected("eps", lw_rms_norm(NULL, x, LAST, NULL, x)));
    CHECK(is_rejected("weight_offset",
                      lw_rms_norm(NULL, x, LAST,
                                  OPTIONS(lw_norm_options, .weight = &other, .weight_offset = 1),
                                  x)));
    CHECK(is_rejected("correction", lw_mean_var(NULL, x, LAST, 1, NULL, &half)));
    CHECK(is_rejected(
        "per_pair", lw_rope(NULL, x, &half, &half, OPTIONS(lw_rope_options, .per_pair = true), x)));
    CHECK(is_rejected("norm", lw_rms_norm_rope(NULL, x, NULL, &other, &other, NULL, x)));
    CHECK(is_rejected("matrix", lw_rope(NULL, x, &other, &other,
                                        OPTIONS(lw_rope_options, .matrix = ON_MOCK(2, 2)), x)));
    CHECK(call_count == 4);
    return finish();
}
