#include "launches.h"

#include "cuda/direct_job.h"

namespace emulator {

namespace {

enum KernelKind { STAGED, MATRIX, OTHER };

bool multiplies_matrix(const void *kernel) {
    for (const auto &by_mode : lw_cuda_rope_matrix_kernels)
        for (const auto &size : by_mode)
            if (size.function == kernel)
                return true;
    return false;
}

} // namespace

size_t describe_launch(const void *kernel, const void *argument, Launch &launch) {
    launch.kernel = OTHER;
    if (kernel == lw_cuda_tables_kernel)
        return sizeof(lw_cuda_tables_job);
    const auto &direct = *static_cast<const lw_cuda_direct_job *>(argument);
    if (multiplies_matrix(kernel)) {
        launch.kernel = MATRIX;
        launch.visits =
            lw_ceil_div(direct.matrix.tile_count, launch.blocks * direct.matrix.active_warps);
        return sizeof direct;
    }
    const auto &job = *static_cast<const lw_cuda_job *>(argument);
    if (job.period) {
        launch.kernel = STAGED;
        launch.phase = job.phase;
        launch.team = 1 << job.team_bits;
        launch.tile_rows = job.tile_rows;
        launch.visits = lw_ceil_div(job.rows, job.period);
        launch.x_route = job.operand[0].route;
    }
    return sizeof job;
}

} // namespace emulator
