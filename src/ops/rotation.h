/* Checks of how elements pair up, for the operators that take a rotation. */
#ifndef LW_OPS_ROTATION_H
#define LW_OPS_ROTATION_H

#include "core/rotation.h"

/* Checks that each of `count` widths is even and positive, and adds them up. */
lw_status lw_sum_widths(const char *name, const int64_t *widths, int64_t count, int64_t *sum);

/* Points `*rotation`, if it is NULL, at a `whole` that turns all `*dim` elements of the argument
 * `name` by `pairing`. */
lw_status lw_choose_rotation(const char *name, const int64_t *dim, lw_pairing pairing,
                             lw_rotation *whole, const lw_rotation **rotation);

/* Checks that `matrix` is a square float matrix of at most LW_MAX_ROTATION rows. */
lw_status lw_view_matrix(lw_view *view, const char *name, const lw_tensor *matrix);

#endif
