/* The checks that backward operators share. */
#ifndef LW_OPS_GRADIENTS_H
#define LW_OPS_GRADIENTS_H

#include "ops/call.h"

/* Completes `*gradients`, which must not be NULL, by the rule of ops/sized.h. */
lw_status lw_complete_gradients(const lw_gradients **gradients, lw_gradients *buffer);

/* Binds each gradient that is given. The fits are those of the forward call's output and weight. */
lw_status lw_bind_gradients(lw_call *call, const lw_gradients *gradients, lw_fit out,
                            lw_fit affine);

/* For an empty x: zeroes the gradients of the operands that broadcast. It reopens `call` for each,
 * since a second one would take too much stack. */
lw_status lw_clear_gradients(lw_call *call);

#endif
