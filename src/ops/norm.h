/* The part of a norm's checks that other operators share. */
#ifndef LW_OPS_NORM_H
#define LW_OPS_NORM_H

#include "ops/call.h"

lw_status lw_check_eps(double eps);

/* Checks the options' numbers into `args`, and binds the weight. */
lw_status lw_bind_norm_scale(lw_call *call, const lw_norm_options *options, lw_fit fit,
                             lw_norm_args *args);

#endif
