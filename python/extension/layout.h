/* The shapes and strides of the arrays that the binding allocates. */
#ifndef LANEWISE_PYTHON_LAYOUT_H
#define LANEWISE_PYTHON_LAYOUT_H

#include <lanewise.h>

/* An array to be. Its strides only say how to order the axes in memory, and 0 says nothing. */
typedef struct layout {
    int rank;
    int64_t shape[LW_MAX_RANK + 1]; /* an output may have one axis more than an input */
    int64_t strides[LW_MAX_RANK + 1];
} layout;

static inline void layout_append(layout *layout, int64_t size, int64_t stride) {
    layout->shape[layout->rank] = size;
    layout->strides[layout->rank++] = stride;
}

/* Appends the axes of x, with those in `reduced` of size 1, or left out unless `keepdims`. */
void layout_append_reduced(layout *layout, const lw_tensor *x, lw_axes reduced, bool keepdims);

void layout_like(layout *layout, const lw_tensor *x);
void layout_of_statistic(layout *layout, const lw_tensor *x, lw_axes reduced, bool keepdims);

/* Writes strides that leave no gaps, with the axes in the layout's order. */
void dense_strides(const layout *layout, int64_t *strides);

#endif
