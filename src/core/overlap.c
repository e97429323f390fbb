/* Two elements share a byte when sum(step * count) = distance has a solution in bounded counts. The
 * problem is NP-hard, but real layouts leave each count one or two values to try. */
#include "core/overlap.h"

#include "core/dtype.h"
#include "core/integers.h"

enum { MAX_TERMS = 2 * LW_MAX_RANK + 1, MAX_TRIES = 1 << 16 };

typedef struct term {
    int64_t step, most; /* step * count, for a count from 0 to `most` */
} term;

typedef struct equation {
    int count, tries;
    term terms[MAX_TERMS]; /* by falling step */
} equation;

static void add_term(equation *e, int64_t step, int64_t most) {
    if (step == 0 || most == 0)
        return;
    int at = 0;
    while (at < e->count && e->terms[at].step > step)
        at++;
    if (at < e->count && e->terms[at].step == step) {
        e->terms[at].most += most;
        return;
    }
    memmove(&e->terms[at + 1], &e->terms[at], (size_t)(e->count++ - at) * sizeof(term));
    e->terms[at] = (term){step, most};
}

static int64_t gcd(int64_t a, int64_t b) { return b ? gcd(b, a % b) : a; }

/* Whether the terms from `first` on can add up to a value in [low, high]. */
static bool solvable(equation *e, int first, int64_t low, int64_t high) {
    if (first == e->count || high < 0)
        return low <= 0 && high >= 0;
    const term own = e->terms[first];
    int64_t others = 0, divisor = own.step;
    for (int i = first + 1; i < e->count; i++) {
        others += e->terms[i].step * e->terms[i].most;
        divisor = gcd(divisor, e->terms[i].step);
    }
    if (high / divisor * divisor < low)
        return false;
    const int64_t most = lw_min(own.most, high / own.step);
    for (int64_t n = lw_ceil_div(lw_max(low - others, 0), own.step); n <= most; n++)
        if (++e->tries > MAX_TRIES ||
            solvable(e, first + 1, low - n * own.step, high - n * own.step))
            return true;
    return false;
}

bool lw_elements_collide(const lw_view *a, const lw_view *b) {
    equation e;
    e.count = e.tries = 0;
    for (int d = 0; d < a->tensor->rank; d++)
        add_term(&e, lw_abs(a->stride[d]), a->tensor->shape[d] - 1);
    for (int d = 0; d < b->tensor->rank; d++)
        add_term(&e, lw_abs(b->stride[d]), b->tensor->shape[d] - 1);
    /* Step up from a's first byte and down from b's last until they meet. */
    const int64_t distance = (int64_t)(b->high - 1 - a->low);
    const int64_t slack = lw_dtype_size(a->tensor->dtype) + lw_dtype_size(b->tensor->dtype) - 2;
    return solvable(&e, 0, distance - slack, distance);
}

/* Whether a move of one or more steps along `first` can be undone along the later dimensions. */
static bool steps_cancel(const lw_view *view, int first) {
    const int64_t *shape = view->tensor->shape, step = lw_abs(view->stride[first]);
    equation e;
    e.count = e.tries = 0;
    add_term(&e, step, shape[first] - 2);
    int64_t distance = -step;
    for (int d = first + 1; d < view->tensor->rank; d++) {
        add_term(&e, lw_abs(view->stride[d]), 2 * (shape[d] - 1));
        distance += lw_abs(view->stride[d]) * (shape[d] - 1);
    }
    return solvable(&e, 0, distance, distance);
}

bool lw_view_overlaps_itself(const lw_view *view) {
    const lw_tensor *tensor = view->tensor;
    if (!tensor->strides || view->elements == 0)
        return false;
    int64_t later = 0; /* how far the later dimensions reach */
    for (int d = tensor->rank - 1; d >= 0; d--) {
        const int64_t step = lw_abs(view->stride[d]);
        if (tensor->shape[d] > 1 && step <= later && steps_cancel(view, d))
            return true;
        later += step * (tensor->shape[d] - 1);
    }
    return false;
}

bool lw_views_identical(const lw_view *a, const lw_view *b) {
    const lw_tensor *s = a->tensor, *t = b->tensor;
    if (s->data != t->data || s->dtype != t->dtype || s->rank != t->rank)
        return false;
    for (int d = 0; d < s->rank; d++)
        if (s->shape[d] != t->shape[d] || a->stride[d] != b->stride[d])
            return false;
    return true;
}
