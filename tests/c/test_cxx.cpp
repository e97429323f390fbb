// The header and each of its macros must compile as strict C++11, and link.
#include <lanewise.h>

#include <array>
#include <cmath>

int main() {
    const lw_context context = LW_CONTEXT_INIT;
    const lw_softmax_options softmax = LW_SOFTMAX_OPTIONS_INIT;
    const lw_norm_options layer_norm = LW_LAYER_NORM_OPTIONS_INIT;
    const lw_norm_options rms_norm = LW_RMS_NORM_OPTIONS_INIT;
    const lw_norm_options group_norm = LW_GROUP_NORM_OPTIONS_INIT;
    const lw_rotation_options rotation_options = LW_ROTATION_OPTIONS_INIT;
    const lw_rope_tables_options tables = LW_ROPE_TABLES_OPTIONS_INIT;
    lw_rope_options rope = LW_ROPE_OPTIONS_INIT;
    lw_info info = LW_INFO_INIT;

    std::array<float, 2> values = {{1, 2}}, cosines = {}, sines = {};
    float position = 0;
    const int64_t shape[] = {1, 2};
    const lw_tensor x = {values.data(), LW_F32, 2, shape, nullptr, {}};
    const lw_tensor cos = {cosines.data(), LW_F32, 2, shape, nullptr, {}};
    const lw_tensor sin = {sines.data(), LW_F32, 2, shape, nullptr, {}};
    const lw_tensor positions = {&position, LW_F32, 1, shape, nullptr, {}};

    lw_rotation *rotation = nullptr;
    if (lw_get_info(&info) || lw_rotation_create(2, &rotation_options, &rotation))
        return 1;
    rope.rotation = rotation;
    const bool failed = lw_rope_tables(&context, &positions, 2, &tables, &cos, &sin) ||
                        lw_rope(&context, &x, &cos, &sin, &rope, &x) ||
                        lw_group_norm(&context, &x, 1, &group_norm, &x) ||
                        lw_layer_norm(&context, &x, LW_AXIS(-1), &layer_norm, &x) ||
                        lw_rms_norm(&context, &x, LW_AXIS(1), &rms_norm, &x) ||
                        lw_softmax(&context, &x, LW_ALL_AXES, &softmax, &x);
    lw_rotation_destroy(rotation);

    // The norms leave [-1, 1].
    return failed || !(std::fabs(values[0] - 1 / (1 + std::exp(2.0))) < 1e-5);
}
