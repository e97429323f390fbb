/* Compiled only with LANEWISE_CUDA_TUNING. bench/cuda calls the exported functions. */
#include "cuda/tuning.h"

#include "lanewise.h"

enum { MAX_CANDIDATES = 4 };

static const struct {
    const char *name;
    int32_t candidates[MAX_CANDIDATES + 1]; /* up to a 0 */
} tunables[LW_TUNABLE_COUNT] = {
    [LW_TUNE_STAGED_PACKS] = {"staged_packs", {3, 6, 12}},
    [LW_TUNE_STAGED_BLOCKS] = {"staged_blocks", {2, 3, 4, 8}},
    [LW_TUNE_STAGED_LINE_BYTES] = {"staged_line_bytes", {32, 64, 128, 256}},
    [LW_TUNE_STAGED_TILE_KIB] = {"staged_tile_kib", {12, 24, 47}}};

static int32_t overrides[LW_TUNABLE_COUNT];
static uint32_t used_tunables;

int64_t lw_cuda_tune(lw_cuda_tunable tunable, int64_t default_value) {
    used_tunables |= 1U << tunable;
    return overrides[tunable] ? overrides[tunable] : default_value;
}

/* The name, or NULL past the last. */
LW_API const char *lw_cuda_get_tunable(int32_t index, const int32_t **candidates,
                                       int32_t *candidate_count) {
    if (index < 0 || index >= LW_TUNABLE_COUNT)
        return NULL;
    *candidates = tunables[index].candidates;
    *candidate_count = 0;
    while ((*candidates)[*candidate_count])
        ++*candidate_count;
    return tunables[index].name;
}

/* 0 restores the default. */
LW_API void lw_cuda_set_tunable(int32_t index, int32_t value) { overrides[index] = value; }

/* The set of those that a call has consulted since the last time. */
LW_API uint32_t lw_cuda_take_used_tunables(void) {
    const uint32_t used = used_tunables;
    used_tunables = 0;
    return used;
}
