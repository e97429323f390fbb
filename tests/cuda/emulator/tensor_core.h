#ifndef LW_EMULATOR_TENSOR_CORE_H
#define LW_EMULATOR_TENSOR_CORE_H

#include "threads.h"

namespace emulator {

/* mma.sync.aligned.m16n8k16.row.col with f32 accumulators. `fragments` is this lane's four
 * registers of A, then its two of B. */
void multiply_accumulate(bool is_f16, float *top, float *bottom, const LaneValues &fragments);

} // namespace emulator

#endif
