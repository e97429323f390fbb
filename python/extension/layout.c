#include "layout.h"

void layout_append_reduced(layout *layout, const lw_tensor *x, lw_axes reduced, bool keepdims) {
    for (int axis = 0; axis < x->rank; axis++) {
        if (!(reduced & LW_AXIS(axis)))
            layout_append(layout, x->shape[axis], x->strides[axis]);
        else if (keepdims)
            layout_append(layout, 1, 0);
    }
}

void layout_of_statistic(layout *layout, const lw_tensor *x, lw_axes reduced, bool keepdims) {
    layout->rank = 0;
    layout_append_reduced(layout, x, reduced, keepdims);
}

void layout_like(layout *layout, const lw_tensor *x) { layout_of_statistic(layout, x, 0, true); }

/* How far apart an axis's elements lie, or 0 if that says nothing about its place. */
static uint64_t spacing(const layout *layout, int axis) {
    int64_t stride = layout->shape[axis] > 1 ? layout->strides[axis] : 0;
    return stride < 0 ? -(uint64_t)stride : (uint64_t)stride;
}

/* Sorts the axes from outermost to innermost. Those without a spacing stay where they are, so that
 * a broadcast row gives a row-major result. */
static void order_axes(const layout *layout, int *order) {
    for (int axis = 0; axis < layout->rank; axis++) {
        int place = axis;
        for (int earlier = axis - 1; earlier >= 0; earlier--) {
            uint64_t other = spacing(layout, order[earlier]);
            if (other != 0 && other < spacing(layout, axis)) {
                order[place] = order[earlier];
                place = earlier;
            }
        }
        order[place] = axis;
    }
}

void dense_strides(const layout *layout, int64_t *strides) {
    int order[LW_MAX_RANK + 1];
    order_axes(layout, order);

    uint64_t stride = 1; /* wraps only for a shape that cannot be allocated */
    for (int i = layout->rank; i-- > 0;) {
        strides[order[i]] = (int64_t)stride;
        if (layout->shape[order[i]] > 1)
            stride *= (uint64_t)layout->shape[order[i]];
    }
}
