/* What the norms share with rms_norm_rope. */
#ifndef LANEWISE_PYTHON_NORM_H
#define LANEWISE_PYTHON_NORM_H

#include "call.h"

/* Reads those of eps, weight, bias and weight_offset that were given. */
void read_norm_options(call_frame *call, lw_norm_options *options);

#endif
