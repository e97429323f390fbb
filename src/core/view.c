#include "core/view.h"

#include "core/dtype.h"
#include "core/error.h"
#include "core/integers.h"

#include <stdio.h>

/* Far past any address space, yet small enough that sums of a few sizes cannot overflow. */
#define LARGEST_SIZE (INT64_C(1) << 58)

__attribute__((cold, noinline)) static lw_status wrong_type(const char *name, lw_dtype dtype,
                                                            unsigned types) {
    char expected[64] = "";
    int used = 0;
    for (lw_dtype t = 0; t <= LW_I64; t++) {
        if (!lw_dtype_in(t, types))
            continue;
        const char *before = types >> (t + 1) ? ", " : " or ";
        used += snprintf(expected + used, sizeof expected - (size_t)used, "%s%s",
                         used ? before : "", lw_dtype_name(t));
    }
    if ((unsigned)dtype >= LW_DTYPE_COUNT)
        return LW_FAIL(LW_ERROR_TYPE, "%s: has the unknown type %d; expected %s", name, (int)dtype,
                       expected);
    return LW_FAIL(LW_ERROR_TYPE, "%s: has type %s; expected %s", name, lw_dtype_name(dtype),
                   expected);
}

__attribute__((cold, noinline)) static lw_status bad_size(const lw_view *view) {
    const lw_tensor *tensor = view->tensor;
    const lw_shape_text shape = lw_format_shape(tensor->rank, tensor->shape);
    for (int d = 0; d < tensor->rank; d++)
        if (tensor->shape[d] < 0)
            return LW_FAIL(LW_ERROR_SHAPE, "%s: has shape %s; expected no negative size",
                           view->name, shape.text);
    return LW_FAIL(LW_ERROR_VALUE, "%s: the size or strides of shape %s overflow the limit of 2^58",
                   view->name, shape.text);
}

static lw_status measure(lw_view *view) {
    const lw_tensor *tensor = view->tensor;
    const int64_t item = lw_dtype_size(tensor->dtype), *strides = tensor->strides;
    int64_t elements = 1, below = 0, span = item;
    bool empty = false;
    for (int d = tensor->rank - 1; d >= 0; d--) {
        const int64_t size = tensor->shape[d];
        int64_t stride = 0, reach;
        if (size > 1) {
            if (__builtin_mul_overflow(strides ? strides[d] : elements, item, &stride) ||
                __builtin_mul_overflow(stride, size - 1, &reach) ||
                __builtin_mul_overflow(elements, size, &elements) || elements > LARGEST_SIZE ||
                reach < -LARGEST_SIZE || lw_abs(reach) > LARGEST_SIZE - span)
                return bad_size(view);
            below += lw_min(reach, 0);
            span += lw_abs(reach);
        } else if (size < 1) {
            if (size < 0)
                return bad_size(view);
            empty = true;
        }
        view->stride[d] = stride;
    }
    if (empty) {
        memset(view->stride, 0, sizeof view->stride);
        elements = below = span = 0;
    }
    view->elements = elements;
    view->low = (uintptr_t)tensor->data + (uintptr_t)below;
    view->high = view->low + (uintptr_t)span;
    return LW_OK;
}

lw_status lw_view_init(lw_view *view, const char *name, const lw_tensor *tensor, unsigned types) {
    if (!tensor)
        return LW_FAIL(LW_ERROR_VALUE, "%s: is NULL; expected a tensor", name);
    if (!lw_dtype_in(tensor->dtype, types))
        return wrong_type(name, tensor->dtype, types);
    if (tensor->rank < 0 || tensor->rank > LW_MAX_RANK)
        return LW_FAIL(LW_ERROR_SHAPE, "%s: has rank %d; expected 0 to %d", name, tensor->rank,
                       LW_MAX_RANK);
    if (tensor->rank && !tensor->shape)
        return LW_FAIL(LW_ERROR_VALUE, "%s: its shape is NULL; expected %d sizes", name,
                       tensor->rank);
    view->name = name;
    view->tensor = tensor;
    LW_TRY(measure(view));
    if (!tensor->data && view->elements)
        return LW_FAIL(LW_ERROR_VALUE, "%s: its data is NULL, which only an empty tensor's may be",
                       name);
    return LW_OK;
}
