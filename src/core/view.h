/* A caller's tensor, checked, with its strides in bytes. */
#ifndef LW_CORE_VIEW_H
#define LW_CORE_VIEW_H

#include "lanewise.h"

typedef struct lw_view {
    const char *name; /* the argument's, for messages */
    const lw_tensor *tensor;
    int64_t elements;
    uintptr_t low, high;         /* its bytes lie in [low, high) */
    int64_t stride[LW_MAX_RANK]; /* 0 where the size is 1, and everywhere if it is empty */
} lw_view;

/* Checks a tensor by itself. `types` is the set that it may have, such as LW_FLOATS. */
lw_status lw_view_init(lw_view *view, const char *name, const lw_tensor *tensor, unsigned types);

#endif
