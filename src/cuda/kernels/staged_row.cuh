/* The interface of row.cuh, on the planes of a tile in shared memory. */
#ifndef LW_CUDA_KERNELS_STAGED_ROW_CUH
#define LW_CUDA_KERNELS_STAGED_ROW_CUH

#include "cuda/kernels/row.cuh"

template <class Real> struct StagedRow : RowSlice<Real> {
    using Base = RowSlice<Real>;
    using Base::job, Base::team, Base::columns;

    int tile_row;

    DEVICE bool has(int role) const { return ::has(job, role); }
    DEVICE int get_dtype(int role) const { return ::get_dtype(job, role); }

    template <class Step> DEVICE void for_each_pack(int end, Step step) const {
#pragma unroll 1
        for (int column = team.lane * LW_PACK; column < end; column += team.size * LW_PACK)
            step(PackIndex{column});
    }

    template <class Step> DEVICE void for_each_pack(Step step) const {
        for_each_pack(columns, step);
    }

    DEVICE Line get_line(int role) const {
        const lw_cuda_plane &plane = job.plane[role];
        return {shared_start() + plane.at + tile_row * plane.pitch, plane.dtype};
    }

    DEVICE Pack<Real> load(int role, PackIndex pack) const {
        return get_line(role).template get<Real>(pack.column);
    }

    DEVICE uint4 load_16bit(int role, PackIndex pack) const {
        return get_line(role).template get_raw<uint16_t>(pack.column).chunk[0];
    }

    DEVICE Pack<bool> load_flags(int role, PackIndex pack) const {
        return unpack_flags(shared_at<uint2>(get_line(role).at + pack.column));
    }

    DEVICE void store(int role, PackIndex pack, const Pack<Real> &values) const {
        get_line(role).put(pack.column, values);
    }

    DEVICE void accumulate(int role, PackIndex pack, Pack<Real> terms) const {
        if (job.plane[role].adds) {
            const Pack<Real> before = get_line(role).template get_raw<Real>(pack.column).pack;
            each([&](int i) { terms[i] += before[i]; });
        }
        store(role, pack, terms);
    }

    DEVICE Pack<Real> mask_tail(const Pack<Real> &values, PackIndex pack, Real fill) const {
        return keep(values, columns - pack.column, fill);
    }

    /* Writes `fill` past the row's end, so that later loads of that operand need no mask. */
    DEVICE void fill_tail(int role, Real fill) const {
        const PackIndex last = {columns & -LW_PACK};
        if (last.column < columns && (last.column / LW_PACK & (team.size - 1)) == team.lane)
            store(role, last, mask_tail(load(role, last), last, fill));
    }
};

#endif
