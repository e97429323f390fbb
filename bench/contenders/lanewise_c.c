/* Loops of calls. A failure leaves the output to fail its check. */
#include <lanewise.h>
#include <string.h>

/* A case's arrays and options, under the names of the Python API. */
typedef struct call {
    const lw_tensor *x, *out, *second_out, *mask, *sink, *weight, *bias, *residual;
    const lw_tensor *cos, *sin, *positions;
    const lw_rotation *rotation;
    double scale, softcap, eps, weight_offset;
    int64_t threads, axis, groups, causal, masked_rows, pairing, per_pair;
} call;

/* In the order of OPERATORS in lanewise_c.py. */
typedef enum operator_id {
    SOFTMAX,
    LOG_SOFTMAX,
    LOGSUMEXP,
    MEAN_VAR,
    LAYER_NORM,
    RMS_NORM,
    GROUP_NORM,
    ROPE,
    RMS_NORM_ROPE
} operator_id;

void repeat(int calls, operator_id op, const call *c) {
    const lw_axes axes = LW_AXIS(c->axis);
    lw_context context = LW_CONTEXT_INIT;
    context.threads = (int32_t)c->threads;
    const lw_softmax_options softmax = {sizeof softmax, c->scale,  c->softcap,    c->mask,
                                        c->sink,        c->causal, c->masked_rows};
    const lw_norm_options norm = {sizeof norm, c->eps,        c->weight, c->bias, c->weight_offset,
                                  c->residual, c->second_out, NULL,      NULL};
    const lw_rope_options rope = {sizeof rope, c->pairing,   c->rotation,
                                  c->per_pair, c->positions, NULL};

    while (calls--) {
        switch (op) {
        case SOFTMAX: lw_softmax(&context, c->x, axes, &softmax, c->out); break;
        case LOG_SOFTMAX: lw_log_softmax(&context, c->x, axes, &softmax, c->out); break;
        case LOGSUMEXP: lw_logsumexp(&context, c->x, axes, &softmax, c->out); break;
        case MEAN_VAR: lw_mean_var(&context, c->x, axes, 0, c->out, c->second_out); break;
        case LAYER_NORM: lw_layer_norm(&context, c->x, axes, &norm, c->out); break;
        case RMS_NORM: lw_rms_norm(&context, c->x, axes, &norm, c->out); break;
        case GROUP_NORM: lw_group_norm(&context, c->x, c->groups, &norm, c->out); break;
        case ROPE: lw_rope(&context, c->x, c->cos, c->sin, &rope, c->out); break;
        case RMS_NORM_ROPE:
            lw_rms_norm_rope(&context, c->x, &norm, c->cos, c->sin, &rope, c->out);
            break;
        }
    }
}

lw_status prepare_rotation(int64_t dim, lw_pairing pairing, lw_pairing output, int64_t start,
                           const int64_t *blocks, int64_t block_count, lw_rotation **rotation) {
    const lw_rotation_options options = {sizeof options, pairing,    output, start, -1,
                                         blocks,         block_count};
    return lw_rotation_create(dim, &options, rotation);
}

void mean_var_by_lanes(int64_t length, int64_t count, const uint16_t *f16, void *lanes, float *mean,
                       float *variance) {
    float *state = memset(lanes, 0, 2 * count * sizeof(float));
    const lw_lanes running = {count, state, state + count};
    const int64_t chunks = length / count;
    for (int64_t i = 0; i < chunks; i++)
        lw_lanes_update(f16 + i * count, LW_F16, count, 1 / (float)(i + 1), &running,
                        LW_OTHER_LANES_SKIP, &running);
    lw_lanes_finalize(&running, &(lw_lane_counts){.tail = chunks}, mean, variance);
}
