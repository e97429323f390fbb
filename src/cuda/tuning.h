/* The launch parameters that `python -m bench.cuda --sweep` varies. Only a build with
 * LANEWISE_CUDA_TUNING can change them, since some fix the order of a row's sums. */
#ifndef LW_CUDA_TUNING_H
#define LW_CUDA_TUNING_H

#include <stdint.h>

typedef enum lw_cuda_tunable {
    LW_TUNE_STAGED_PACKS,
    LW_TUNE_STAGED_BLOCKS,
    LW_TUNE_STAGED_LINE_BYTES,
    LW_TUNE_STAGED_TILE_KIB,
    LW_TUNABLE_COUNT
} lw_cuda_tunable;

#ifdef LW_CUDA_TUNING
int64_t lw_cuda_tune(lw_cuda_tunable tunable, int64_t default_value);
#else
static inline int64_t lw_cuda_tune(lw_cuda_tunable tunable, int64_t default_value) {
    (void)tunable;
    return default_value;
}
#endif

#endif
