/* What an operator sees of a row. StagedRow implements this interface in shared memory.
 *
 *     has(role)                       whether the call has that operand
 *     for_each_pack([end,] step)      calls step(PackIndex) for this thread's packs
 *     load(role, pack), store(...)    a thread may read back what it wrote, with no barrier
 *     accumulate(role, pack, terms)   adds to the gradient of an operand that may broadcast
 *     mask_tail(values, pack, fill)   replaces the values past the row's end
 *
 * An operator is a class template on the row, constructed anew for each:
 *
 *     load()     turns the inputs into what is reduced
 *     reduce()   finds the statistics of the team's columns
 *     store()    writes the outputs
 *
 * Where several teams share a row, export_partial() gives a Partial, merge() makes one of two, and
 * import_stats() takes the whole row's back. An operator whose Partial is void has whole rows. */
#ifndef LW_CUDA_KERNELS_ROW_CUH
#define LW_CUDA_KERNELS_ROW_CUH

#include "cuda/kernels/team.cuh"

struct PackIndex {
    int column; /* within the slice */
};

/* One slice of one row. */
template <class Compute> struct RowSlice {
    using Real = Compute;

    const Job &job;
    Team &team;
    int64_t index, first_column;
    int columns;    /* 0 for a team with no row, whose `index` is that of some other */
    bool is_leader; /* this thread writes what there is one of for the row */

    /* For an operand with one value a row. */
    DEVICE Real read_scalar(int role) const {
        return Real(read_float(get_dtype(job, role), row_address(job, role, index)));
    }

    DEVICE void write_scalar(int role, double value) const {
        if (is_leader)
            write_float(get_dtype(job, role), row_address(job, role, index), value);
    }
};

/* What an operator has unless it says otherwise. */
struct OperatorDefaults {
    static constexpr bool READS_FLAGS = false;
    using Partial = void;

    DEVICE void load() {}
};

#endif
