#include "cuda/operators.h"
#include "cuda/plan.h"

/* The frequencies come from the host, since the error of the GPU's pow could pass the bound. */
lw_status lw_cuda_rope_tables(lw_cuda_call *call, const lw_problem *problem, const void *args) {
    const lw_rope_tables_args *given = args;
    lw_cuda_tables_job tables;
    lw_cuda_describe(problem,
                     &(lw_cuda_args){.tables = {.section_stride = given->section_stride,
                                                .frequency_stride = given->frequency_stride}},
                     &tables.job);
    lw_cuda_tables_args *batch = &tables.job.args.tables;
    lw_pair pair = {.index = -1};
    for (int32_t section = 0; section < given->section_count; section++)
        for (int64_t i = 0, width = given->sections[section];
             i < width && lw_next_pair(given->rotation, &pair); i += 2) {
            tables.pairs[batch->pair_count++] = (lw_cuda_pair){
                .frequency = pow(given->base, -(double)i / (double)width),
                .section = section,
                .first = (uint16_t)(given->per_pair ? pair.index : pair.written[0]),
                .second = (uint16_t)(given->per_pair ? pair.index : pair.written[1])};
            const bool is_last = 2 * (pair.index + 1) == given->rotation->length;
            if (batch->pair_count < LW_PAIRS_PER_LAUNCH && !is_last)
                continue;
            LW_TRY(lw_cuda_launch_items(call, lw_cuda_tables_kernel,
                                        problem->rows * batch->pair_count, &tables));
            batch->first_pair += batch->pair_count;
            batch->pair_count = 0;
        }
    return LW_OK;
}
