/* The kernel that runs an operator on rows in any layout: fill a tile's planes in shared memory,
 * compute on each of its rows, and drain the results. The blocks of a multiprocessor are in
 * different phases at a time, which keeps memory busy. row.cuh describes an operator. */
#ifndef LW_CUDA_KERNELS_SKELETON_CUH
#define LW_CUDA_KERNELS_SKELETON_CUH

#include "cuda/kernels/routes.cuh"
#include "cuda/kernels/staged_row.cuh"

#include <type_traits>

/* Both lanes merge in the same order, and so agree. */
template <class Operator> DEVICE auto in_order(const Job &job) {
    using Partial = typename Operator::Partial;
    return [&job](const Partial &mine, const Partial &other, int distance) {
        const bool later = threadIdx.x & distance;
        return Operator::merge(job, later ? other : mine, later ? mine : other);
    };
}

/* Merges every `step`th of `count` parts, from `first` on. */
template <class Operator, class Fetch>
DEVICE auto merge_some(const Job &job, unsigned first, unsigned step, unsigned count, Fetch fetch) {
    auto part = fetch(first);
#pragma unroll 1
    for (unsigned i = first + step; i < count; i += step)
        part = Operator::merge(job, part, fetch(i));
    return part;
}

template <class Operator, class Real, class Partial>
DEVICE Partial merge_in_cluster(StagedRow<Real> &row, bool has_row, const Partial &mine) {
    Partial *shown = &get_slot<Partial>(LW_WARP_SLOTS + row.tile_row);
    if (has_row && row.team.lane == 0)
        *shown = mine;
    sync_cluster();
    return row.team.compute_once([&] {
        const int width = min(row.team.size, int(row.job.slices));
        const Partial some =
            merge_some<Operator>(row.job, row.team.lane & (width - 1), width, row.job.slices,
                                 [&](unsigned i) { return *in_block(shown, i); });
        return reduce_lanes(some, width, in_order<Operator>(row.job));
    });
}

template <class Operator, class Real>
DEVICE void compute_row(StagedRow<Real> &row, bool has_row, unsigned slice) {
    using Partial = typename Operator::Partial;
    const Job &job = row.job;
    Operator steps(row);
    steps.load();
    if (job.phase != LW_STORE_PHASE)
        steps.reduce();
    if constexpr (!std::is_void_v<Partial>) {
        if (job.part_count) {
            Partial *parts = static_cast<Partial *>(job.parts) + row.index * job.part_count;
            Partial part =
                job.phase == LW_STORE_PHASE ? *in_global_memory(parts) : steps.export_partial();
            if (job.phase == LW_REDUCE_PHASE) {
                if (has_row && row.team.lane == 0)
                    in_global_memory(parts)[slice] = part;
                return;
            }
            if (HAS_CLUSTERS && job.phase == LW_ONE_PHASE)
                part = merge_in_cluster<Operator>(row, has_row, part);
            steps.import_stats(part);
        }
    }
    steps.store();
}

DEVICE void clear_plane(const Job &job, const Operand &operand) {
    Gang{int(threadIdx.x), int(blockDim.x)}.in_turn(
        0, int(job.tile_rows * operand.pitch / LW_CHUNK), [&](int i) {
            shared_at<uint4>(shared_start() + operand.at + i * LW_CHUNK) = {0, 0, 0, 0};
        });
}

template <template <class> class Steps, class Real, int BLOCKS>
__global__ void __launch_bounds__(LW_BLOCK_THREADS, get_min_blocks(BLOCKS))
    run_tiles(const Job __grid_constant__ job) {
    using Operator = Steps<StagedRow<Real>>;
    wait_for_previous_kernel();

    /* What the reduce phase read last is the likeliest to be in L2 still. */
    const unsigned block = job.phase == LW_STORE_PHASE ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
    const unsigned band = job.slices > 1 ? block / job.slices : block;
    const unsigned slice = block - band * job.slices;
    const int64_t first_row = int64_t(band) * job.tile_rows;
    const int most_rows = int(lw_min(job.tile_rows, job.period - first_row));
    Tile tile = {first_row, int64_t(slice) * job.slice, slice, most_rows,
                 slice < job.full_slices    ? job.slice
                 : slice == job.full_slices ? job.rest
                                            : 0};
    Team team(job.team_bits);

    for (int i = job.written_end; i < job.summed_end; i++)
        clear_plane(job, job.operand[i]);
    for (bool last = false; !last;) {
        for (int i = 0; i < job.read_end; i++)
            if (!job.operand[i].retained || tile.first_row < job.period)
                Transfer<true>(job, job.operand[i], tile)
                    .run<Operator::READS_FLAGS, IS_WIDE<Real>>();
        await_copies();
        __syncthreads();

        for (int round = 0; round < tile.rows; round += int(blockDim.x >> job.team_bits)) {
            const int mine = round + int(threadIdx.x >> job.team_bits),
                      r = min(mine, tile.rows - 1);
            const bool has_row = mine < tile.rows;
            StagedRow<Real> row = {{job, team, tile.first_row + r, tile.first_column,
                                    has_row ? tile.columns : 0,
                                    has_row && team.lane == 0 && slice == 0},
                                   r};
            compute_row<Operator>(row, has_row, slice);
        }
        __syncthreads();

        /* Sums go where the block's first tile lies, in scratch of `period` rows. */
        last = job.rows - tile.first_row <= job.period;
        for (int i = job.read_end; i < (last ? job.summed_end : job.written_end); i++) {
            if (i == job.written_end)
                tile.first_row = first_row, tile.rows = most_rows;
            Transfer<false>(job, job.operand[i], tile).run<false, IS_WIDE<Real>>();
        }
        if (HAS_CLUSTERS && job.part_count && job.phase == LW_ONE_PHASE)
            meet_cluster(); /* the other blocks have read this one's parts */
        if (!last)
            __syncthreads();
        tile.first_row += job.period;
        tile.rows = int(lw_min(most_rows, job.rows - tile.first_row));
    }
}

/* Merges each row's parts into the first. A team has no more threads than there are parts. */
template <class Operator>
__global__ void __launch_bounds__(LW_BLOCK_THREADS) merge_parts(const Job __grid_constant__ job) {
    using Partial = typename Operator::Partial;
    wait_for_previous_kernel();
    Team team(job.team_bits);
    const int64_t mine = (int64_t(blockIdx.x) * blockDim.x + threadIdx.x) >> job.team_bits;
    Partial *parts = in_global_memory(static_cast<Partial *>(job.parts)) +
                     lw_min(mine, job.rows - 1) * job.part_count;
    const Partial some = merge_some<Operator>(job, team.lane, team.size, job.part_count,
                                              [&](unsigned i) { return parts[i]; });
    const Partial whole = team.reduce(some, in_order<Operator>(job));
    if (mine < job.rows && team.lane == 0)
        *parts = whole;
}

/* The numbers of blocks are as in lw_cuda_operator. */
template <template <class> class Operator, int BLOCKS = 4, int F64_BLOCKS = 2>
lw_cuda_operator describe_operator() {
    using Wide = Operator<StagedRow<double>>;
    const void *merge = nullptr;
    if constexpr (!std::is_void_v<typename Wide::Partial>)
        merge = address_of(merge_parts<Wide>);
    return {{address_of(run_tiles<Operator, float, BLOCKS>),
             address_of(run_tiles<Operator, double, F64_BLOCKS>)},
            merge,
            BLOCKS,
            F64_BLOCKS};
}

#endif
