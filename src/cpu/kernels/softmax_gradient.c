/* Softmax's gradients from its output, in two sweeps: a sum D for each row, as core/backend.h has
 * it, then the gradient of each logit. What has no probability is left out of both.
 *
 * D is summed times LIFT, so that terms below the normal range are not flushed to zero. A row whose
 * sum is then near overflow is redone, in both sweeps, with its gradient divided by LIFT. */
#include "cpu/kernels/elementary.h"
#include "cpu/kernels/fold.h"
#include "cpu/kernels/map.h"

enum { DOT = LW_DOT_PLANE, DOT_SCALE = LW_DOT_SCALE_PLANE, SCALED_DOT };

/* The second sweep's facts are the planes from DOT on. */
enum { DOT_FACT, DOT_SCALE_FACT };

#define LIFT ((real)LW_LIFTED)
/* Leaves room to add up the blocks of a row, and keeps g - D finite. */
#define MAX_LIFTED_DOT ((real)(LW_WIDE ? 0x1p992 : 0x1p96))

typedef struct job {
    lw_panel y, grad, x, out, terms;
    bool logarithms, capped;
    bool scaled; /* some rows have a DOT_SCALE under 1 */
    real none;   /* the output of a logit of -inf */
    real scale, to_tanh;
} job;

INLINE job job_of(const lw_softmax_tile *tile, const lw_gradient_tile *gradient) {
    const lw_softmax_args *args = tile->args;
    const bool logarithms = args->output == LW_LOG_PROBABILITIES, capped = args->softcap != 0;
    return (job){.y = gradient->y,
                 .grad = gradient->grad,
                 .x = tile->x,
                 .out = gradient->out,
                 .terms = gradient->terms[0],
                 .logarithms = logarithms,
                 .capped = capped,
                 .none = logarithms ? -(real)INFINITY : 0,
                 .scale = (real)args->scale,
                 .to_tanh = capped ? (real)(args->scale / args->softcap) : 0};
}

INLINE void load_outputs(const job *j, spot here, vec *y) {
    prefetch(&j->y, here); /* nothing, for reals in scratch */
    load_side(&j->y, here, y);
}

/* The two factors of each term of the dot product. */
INLINE void load_factors(const job *j, spot here, vec *g, vec *y) {
    load_outputs(j, here, y);
    fetch(&j->grad, here, g);
    EACH(u, here.count) { g[u] = v_select(v_equal(y[u], v_splat(j->none)), v_splat(0), g[u]); }
    if (j->logarithms)
        EACH(u, here.count) { y[u] = v_splat(1); }
}

/* g is not scaled, even by 1: a product would flush a subnormal g to zero. */
INLINE void add_lifted_products(const void *j, spot here, const facts *row, sums *total) {
    (void)row;
    vec g[UNROLL], y[UNROLL];
    load_factors(j, here, g, y);
    EACH(u, here.count) { total[u].of[0] = v_fma(g[u], y[u] * LIFT, total[u].of[0]); }
}

INLINE void add_reduced_products(const void *j, spot here, const facts *row, sums *total) {
    (void)row;
    vec g[UNROLL], y[UNROLL];
    load_factors(j, here, g, y);
    EACH(u, here.count) { total[u].of[0] = v_fma(g[u] * (1 / LIFT), y[u], total[u].of[0]); }
}

__attribute__((noinline)) static void
redo_large_rows(const lw_softmax_tile *tile, const lw_gradient_tile *gradient, plane *planes) {
    const job j = job_of(tile, gradient);
    fold(&(sweep){&j, tile->shape, planes, .rare = true}, ONE_SUM, add_reduced_products, planes,
         SCALED_DOT);
    for (int64_t r = 0; r < lw_tile_rows(tile->shape); r += LANES)
        v_put(planes[DOT] + r, v_select(v_less(v_get(planes[DOT_SCALE] + r), v_splat(1)),
                                        v_get(planes[SCALED_DOT] + r), v_get(planes[DOT] + r)));
}

void VARIANT(softmax_gradient_reduce)(const lw_softmax_tile *tile, lw_gradient_tile *gradient,
                                      void *statistics) {
    plane *planes = statistics;
    const job j = job_of(tile, gradient);
    fold(&(sweep){&j, tile->shape, planes, .source = &j.grad}, ONE_SUM, add_lifted_products, planes,
         DOT);
    const real scale = tile->whole_rows ? 1 : LIFT; /* blocks are merged while lifted */
    bool any_large = false;
    for (int64_t r = 0; r < lw_tile_rows(tile->shape); r += LANES) {
        const vec dot = v_get(planes[DOT] + r);
        const vmask in_range = v_less(v_abs(dot), v_splat(MAX_LIFTED_DOT));
        v_put(planes[DOT] + r, dot * (scale / LIFT));
        v_put(planes[DOT_SCALE] + r, v_select(in_range, v_splat(scale), v_splat(1 / LIFT)));
        any_large |= v_any(among_rows(tile->shape, r, v_select(in_range, v_splat(0), v_splat(1))));
    }
    gradient->out_of_range = any_large;
    if (any_large)
        redo_large_rows(tile, gradient, planes);
}

/* Unlike a product with 1, this keeps a subnormal, so a row's bits do not depend on its tile.
 * The addend stops Clang from rewriting the select as that product. */
INLINE vec rescale(vec v, const facts *row, real factor) {
    const vec scaled = v_fma(v, v_splat(factor), v_splat(0));
    return v_select(v_less(row->of[DOT_SCALE_FACT], v_splat(1)), scaled, v);
}

INLINE void load_gradients(const job *j, spot here, const facts *row, vec *g) {
    fetch(&j->grad, here, g);
    if (j->scaled)
        EACH(u, here.count) { g[u] = rescale(g[u], &row[u], 1 / LIFT); }
}

INLINE void through_cap(const job *j, spot here, vec *dz) {
    vec x[UNROLL];
    load(&j->x, here, x);
    EACH(u, here.count) {
        const vec t = v_tanh(x[u] * j->to_tanh);
        dz[u] = v_select(v_equal(dz[u], v_splat(0)), dz[u], dz[u] * v_fma(-t, t, v_splat(1)));
    }
}

INLINE void x_gradient(const void *context, spot here, const facts *row, vec *dz) {
    const job *j = context;
    vec y[UNROLL];
    load_outputs(j, here, y);
    if (j->logarithms) {
        load_gradients(j, here, row, dz);
        EACH(u, here.count) {
            const vec p =
                v_exp2_of_product(y[u], exponent_factor_of((real)LOG2_E, 0), FOR_REALS, 0);
            dz[u] = v_fma(-p, row[u].of[DOT_FACT], dz[u]);
        }
    } else if (j->grad.data) {
        load_gradients(j, here, row, dz);
        EACH(u, here.count) { dz[u] = y[u] * (dz[u] - row[u].of[DOT_FACT]); }
    } else {
        EACH(u, here.count) { dz[u] = y[u] * row[u].of[DOT_FACT]; }
    }
    EACH(u, here.count) { dz[u] = v_select(v_equal(y[u], v_splat(j->none)), v_splat(0), dz[u]); }
    if (j->terms.data) {
        vec terms[UNROLL];
        EACH(u, here.count) { terms[u] = j->scaled ? rescale(dz[u], &row[u], LIFT) : dz[u]; }
        add_to_terms(&j->terms, here, terms);
    }
    if (__builtin_expect(j->capped, false))
        through_cap(j, here, dz);
    EACH(u, here.count) { dz[u] *= j->scale; }
    if (j->scaled)
        EACH(u, here.count) { dz[u] = rescale(dz[u], &row[u], LIFT); }
}

/* A vector at a time, which keeps this rare copy of the step small. */
__attribute__((noinline)) static void
apply_scaled(const lw_softmax_tile *tile, const lw_gradient_tile *gradient, plane *planes) {
    job j = job_of(tile, gradient);
    j.scaled = true;
    const sweep s = {&j, tile->shape, .facts = planes};
    for (int64_t line = 0; line < s.shape.lines; line++)
        for (int64_t at = 0; at < s.shape.width; at += LANES) {
            const spot here = one_vector(line, at, (int)lw_min(LANES, s.shape.width - at));
            const facts row = s.shape.across ? facts_of_columns(&s, at) : facts_of_line(&s, line);
            vec dz;
            x_gradient(&j, here, &row, &dz);
            store(&j.out, here, &dz);
        }
}

void VARIANT(softmax_gradient_apply)(const lw_softmax_tile *tile, const lw_gradient_tile *gradient,
                                     void *statistics) {
    plane *planes = (plane *)statistics + DOT;
    if (gradient->out_of_range) {
        apply_scaled(tile, gradient, planes);
        return;
    }
    const job j = job_of(tile, gradient);
    map(&(sweep){&j, tile->shape, planes, .rare = true}, x_gradient, &j.out);
}
