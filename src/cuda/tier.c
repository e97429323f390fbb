#include "cuda/tier.h"

#include "cuda/tuning.h"

enum {
    DRAM_LINE = 64,
    /* Three blocks on a multiprocessor overlap their loads, arithmetic and stores well enough. */
    OVERLAPPING_BLOCKS = 3,
    /* Of shared memory, for slots, padding and the runtime's own use. */
    RESERVED_BYTES = 4 << 10,
    RESERVED_ROW_BYTES = 256
};

/* The least factor that makes `n` a multiple of LW_CHUNK. */
static int64_t to_fill_chunks(int64_t n) { return LW_CHUNK / lw_min(n & -n, LW_CHUNK); }

/* Where a row is short runs with gaps, other rows may lie in the gaps. */
typedef struct weave {
    int64_t run;     /* in columns */
    int64_t abreast; /* as in lw_cuda_tier */
} weave;

static weave weave_of(const lw_problem *problem) {
    const lw_operand *x = &problem->operand[LW_ROLE_X];
    int64_t run = 1;
    for (int d = problem->rank - 1; d >= problem->kept && run && run < LW_LONG_RUN; d--) {
        const int64_t stride = lw_abs(x->stride[d]), bytes = run * lw_dtype_size(x->dtype);
        if (stride != bytes) {
            const int64_t requested =
                lw_max(lw_ceil_div(lw_cuda_tune(LW_TUNE_STAGED_LINE_BYTES, DRAM_LINE), bytes),
                       to_fill_chunks(bytes));
            return (weave){run, lw_power_above(lw_min(requested, stride / bytes))};
        }
        run *= problem->size[d];
    }
    return (weave){1, 1};
}

/* As if no operand broadcast, since with one row there is no telling. */
static int64_t column_bytes(const lw_problem *problem, const lw_cuda_task *task) {
    int64_t bytes = 0;
    LW_EACH_ROLE(role, lw_cuda_planes(task)) {
        if (lw_roles_have(LW_SUMMED_ROLES, role))
            bytes += lw_max(lw_dtype_size(problem->arithmetic),
                            lw_dtype_size(problem->operand[role].dtype));
        else if (lw_cuda_host(problem, task, role) == role)
            bytes += lw_dtype_size(lw_cuda_plane_type(problem, role));
    }
    return lw_max(bytes, 1);
}

lw_cuda_tier lw_cuda_choose_tier(const lw_cuda_gpu *gpu, const lw_problem *problem,
                                 const lw_cuda_task *task) {
    const bool merges = task->kernels->merge;
    const weave woven = merges ? weave_of(problem) : (weave){1, 1};
    const int64_t abreast = woven.abreast, length = problem->length;
    const int64_t team =
        abreast <= 2 ? LW_BLOCK_THREADS : lw_min(LW_WARP, LW_BLOCK_THREADS / abreast);
    const int64_t column = column_bytes(problem, task);
    const int64_t reserved = RESERVED_BYTES + abreast * RESERVED_ROW_BYTES;
    const int64_t share =
        gpu->multiprocessor_bytes / lw_cuda_tune(LW_TUNE_STAGED_BLOCKS, OVERLAPPING_BLOCKS);
    const int64_t room =
        lw_min(team * LW_USUAL_PACKS * LW_PACK, (share - reserved) / (abreast * column));
    /* A slice starts on a chunk in every type, and if there is room, on a run. */
    const int64_t runs = woven.run * to_fill_chunks(woven.run);
    const int64_t unit = woven.run > 1 && runs <= room ? runs : abreast > 1 ? LW_CHUNK : DRAM_LINE;
    const int64_t usual = lw_max(room - room % unit, unit);
    const int64_t most =
        lw_min(team * LW_MOST_PACKS * LW_PACK, (gpu->block_bytes - reserved) / (abreast * column));

    lw_cuda_tier tier = {.slices = 1, .on_chip = true, .abreast = abreast};
    if (length > usual) {
        const int64_t needed = lw_ceil_div(length, usual);
        tier.slices = lw_min(lw_power_above(needed), merges ? gpu->cluster : 1);
        tier.on_chip = length <= tier.slices * (most - most % unit) && !task->has_statistics;
        tier.slices = tier.on_chip ? tier.slices : needed;
    }
    tier.slice = tier.slices > 1 ? lw_ceil_div(length, tier.slices * unit) * unit : length;
    const int64_t size = lw_dtype_size(problem->operand[LW_ROLE_X].dtype);
    /* A thread takes enough of x to pay for the instructions that it runs once, and little enough
     * of all planes to leave shared memory for enough warps. */
    const int64_t x_bytes = lw_cuda_tune(LW_TUNE_STAGED_PACKS, LW_USUAL_PACKS) * LW_CHUNK;
    const int64_t threads = lw_max(lw_ceil_div(tier.slice * size, x_bytes),
                                   lw_ceil_div(tier.slice * column, 2 * x_bytes));
    tier.team = lw_min(team, lw_power_above(threads));
    return tier;
}
