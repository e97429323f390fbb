/* A program compiled against the header of 0.2.0, of which release-0.2.0/ has a copy. Each sized
 * struct ends at a guard page, so the library faults if it touches a field that was added since. */
#include "harness.h"

#include <math.h>
#include <string.h>

/* A guarded struct with its defaults. */
#define NEW_STRUCT(type, ...) memcpy(guarded(sizeof(type)), &(type)__VA_ARGS__, sizeof(type))

static float x[2] = {3, 4}, out[2], ones[2] = {1, 1};
static lw_context *context;

static void test_info(void) {
    lw_info *info = NEW_STRUCT(lw_info, LW_INFO_INIT);
    CHECK_OK(lw_get_info(info));
    CHECK(info->size == sizeof *info && info->threads > 0 && strstr(info->isas, info->isa));
}

static void test_softmax(void) {
    lw_softmax_options *options = NEW_STRUCT(lw_softmax_options, LW_SOFTMAX_OPTIONS_INIT);
    options->scale = log(3);
    CHECK_OK(lw_softmax(context, &F32(x, 2), LAST, options, &F32(out, 2)));
    CHECK_NEAR(out[1], 0.75, 1e-6);

    lw_gradients *gradients = NEW_STRUCT(lw_gradients, LW_GRADIENTS_INIT);
    gradients->out = &F32(x, 2);
    gradients->x = &F32(out, 2);
    CHECK_OK(lw_softmax_backward(context, &F32(x, 2), LAST, options, NULL, gradients));
    CHECK_NEAR(out[1], 0.75 * 0.25 * log(3), 1e-5);
}

static void test_norm(void) {
    lw_norm_options *options = NEW_STRUCT(lw_norm_options, LW_RMS_NORM_OPTIONS_INIT);
    options->eps = 3.5;
    CHECK_OK(lw_rms_norm(context, &F32(x, 2), LAST, options, &F32(out, 2)));
    CHECK_NEAR(out[0], 0.75, 1e-6);
}

static void test_rope(void) {
    lw_rotation *rotation = NULL;
    CHECK_OK(lw_rotation_create(2, NEW_STRUCT(lw_rotation_options, LW_ROTATION_OPTIONS_INIT),
                                &rotation));

    float cosine, sine;
    lw_rope_tables_options *tables =
        NEW_STRUCT(lw_rope_tables_options, LW_ROPE_TABLES_OPTIONS_INIT);
    memset((char *)&tables->per_pair + 1, 0xff, 7); /* padding */
    tables->per_pair = true;
    CHECK_OK(
        lw_rope_tables(context, &F32(ones, 1), 2, tables, &F32(&cosine, 1, 1), &F32(&sine, 1, 1)));

    lw_rope_options *options = NEW_STRUCT(lw_rope_options, LW_ROPE_OPTIONS_INIT);
    options->rotation = rotation;
    options->per_pair = true;
    CHECK_OK(lw_rope(context, &F32(x, 2), &F32(&cosine, 1), &F32(&sine, 1), options, &F32(out, 2)));
    CHECK_NEAR(out[1], 4 * cos(1) + 3 * sin(1), 1e-5);
    lw_rotation_destroy(rotation);
}

int main(void) {
    CHECK(strcmp(LW_VERSION, "0.2.0") == 0 && sizeof(lw_rope_options) == 40);
    context = NEW_STRUCT(lw_context, LW_CONTEXT_INIT);
    test_info();
    test_softmax();
    test_norm();
    test_rope();
    CHECK_OK(lw_device_write(context, (lw_device){LW_CPU, 0}, out, x, sizeof x));
    CHECK(same_bytes(out, x, sizeof x));
    return finish();
}
