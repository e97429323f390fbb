/* Chains of oneDNN primitives, built beforehand, that run in one call from Python. */
#include <dnnl.h>
#include <omp.h>
#include <stdbool.h>
#include <stdlib.h>

enum { MOST_STEPS = 8, MOST_ARGUMENTS = 8 };

typedef struct {
    void *data; /* NULL if absent */
    int dtype;  /* an index into `types` */
    int rank;
    dnnl_dims_t shape;
    dnnl_dims_t strides;
} tensor;

typedef struct {
    dnnl_primitive_t primitive;
    int count;
    dnnl_exec_arg_t arguments[MOST_ARGUMENTS];
} step;

typedef struct {
    int count;
    step steps[MOST_STEPS];
} chain;

static const dnnl_data_type_t types[] = {dnnl_f32, dnnl_f16, dnnl_bf16};
static dnnl_engine_t engine;
static dnnl_stream_t stream;

const dnnl_version_t *version(void) { return dnnl_version(); }

chain *create(int threads) {
    if (!engine) {
        dnnl_engine_create(&engine, dnnl_cpu, 0);
        dnnl_stream_create(&stream, engine, dnnl_stream_default_flags);
    }
    omp_set_num_threads(threads);
    return calloc(1, sizeof(chain));
}

void destroy(chain *c) {
    for (step *s = c->steps; s < c->steps + MOST_STEPS; s++) {
        dnnl_primitive_destroy(s->primitive);
        for (int i = 0; i < s->count; i++)
            dnnl_memory_destroy(s->arguments[i].memory);
    }
    free(c);
}

void run(const chain *c) {
    for (const step *s = c->steps; s < c->steps + c->count; s++)
        dnnl_primitive_execute(s->primitive, stream, s->count, s->arguments);
    dnnl_stream_wait(stream);
}

/* Adds an argument to the step that is being built, and returns its descriptor. */
static const_dnnl_memory_desc_t bind(chain *c, int role, const tensor *t) {
    if (!t->data)
        return NULL;
    step *s = &c->steps[c->count];
    dnnl_exec_arg_t *argument = &s->arguments[s->count++];
    dnnl_memory_desc_t layout;
    dnnl_memory_desc_create_with_strides(&layout, t->rank, t->shape, types[t->dtype], t->strides);
    argument->arg = role;
    dnnl_memory_create(&argument->memory, layout, engine, t->data);
    dnnl_memory_desc_destroy(layout);
    const_dnnl_memory_desc_t kept;
    dnnl_memory_get_memory_desc(argument->memory, &kept);
    return kept;
}

/* Ends the step. Returns the name of oneDNN's implementation, or NULL if it has none. */
static const char *finish(chain *c, dnnl_primitive_desc_t plan) {
    dnnl_primitive_t *primitive = &c->steps[c->count++].primitive;
    bool made = plan && dnnl_primitive_create(primitive, plan) == dnnl_success;
    dnnl_primitive_desc_destroy(plan);
    if (!made)
        return NULL;
    const_dnnl_primitive_desc_t kept;
    const char *name = NULL;
    dnnl_primitive_get_primitive_desc(*primitive, &kept);
    dnnl_primitive_desc_query(kept, dnnl_query_impl_info_str, 0, &name);
    return name;
}

/* out = scale * x + y */
const char *add(chain *c, const tensor *x, const tensor *scale, const tensor *y,
                const tensor *out) {
    dnnl_primitive_attr_t attributes;
    dnnl_primitive_attr_create(&attributes);
    if (bind(c, DNNL_ARG_ATTR_SCALES | DNNL_ARG_SRC_0, scale))
        dnnl_primitive_attr_set_scales_mask(attributes, DNNL_ARG_SRC_0, 0);
    dnnl_primitive_desc_t plan = NULL;
    dnnl_binary_primitive_desc_create(&plan, engine, dnnl_binary_add, bind(c, DNNL_ARG_SRC_0, x),
                                      bind(c, DNNL_ARG_SRC_1, y), bind(c, DNNL_ARG_DST, out),
                                      attributes);
    dnnl_primitive_attr_destroy(attributes);
    return finish(c, plan);
}

/* out = tanh(x), or scale * x */
const char *map(chain *c, const tensor *x, const tensor *out, bool tanh, float scale) {
    dnnl_primitive_desc_t plan = NULL;
    dnnl_eltwise_forward_primitive_desc_create(
        &plan, engine, dnnl_forward_inference, tanh ? dnnl_eltwise_tanh : dnnl_eltwise_linear,
        bind(c, DNNL_ARG_SRC, x), bind(c, DNNL_ARG_DST, out), scale, 0, NULL);
    return finish(c, plan);
}

const char *softmax(chain *c, const tensor *x, const tensor *out, int axis, bool log) {
    dnnl_primitive_desc_t plan = NULL;
    dnnl_softmax_forward_primitive_desc_create(
        &plan, engine, dnnl_forward_inference, log ? dnnl_softmax_log : dnnl_softmax_accurate,
        bind(c, DNNL_ARG_SRC, x), bind(c, DNNL_ARG_DST, out), axis, NULL);
    return finish(c, plan);
}

/* GroupNorm if there are groups, or else LayerNorm or RMSNorm of the last axis. */
const char *norm(chain *c, const tensor *x, const tensor *weight, const tensor *bias,
                 const tensor *mean, const tensor *variance, const tensor *out, float eps,
                 int groups, bool rms) {
    unsigned flags = rms ? dnnl_rms_norm : 0;
    flags |= bind(c, DNNL_ARG_SCALE, weight) ? dnnl_use_scale : 0;
    flags |= bind(c, DNNL_ARG_SHIFT, bias) ? dnnl_use_shift : 0;
    flags |= bind(c, DNNL_ARG_MEAN, mean) ? dnnl_use_global_stats : 0;
    const_dnnl_memory_desc_t stats = bind(c, DNNL_ARG_VARIANCE, variance);
    const_dnnl_memory_desc_t from = bind(c, DNNL_ARG_SRC, x), to = bind(c, DNNL_ARG_DST, out);
    dnnl_primitive_desc_t plan = NULL;
    if (groups)
        dnnl_group_normalization_forward_primitive_desc_create(
            &plan, engine, dnnl_forward_inference, from, to, groups, eps, flags, NULL);
    else
        dnnl_layer_normalization_forward_primitive_desc_create_v2(
            &plan, engine, dnnl_forward_inference, from, to, stats, types[weight->dtype], eps,
            flags, NULL);
    return finish(c, plan);
}
