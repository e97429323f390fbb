/* RMSNorm's output step and RoPE in one, for whole rows in one block that keep their pairing. */

#define KEEP_SUBNORMALS 1 /* as the route through staging does */

#include "cpu/kernels/strip.h"
#include "cpu/kernels/sweep.h"

INLINE void normalise_and_turn(const lw_rope_tile *tile, const lw_rope_norm *given,
                               lw_pairing pairing) {
    const lw_rope_tile t = *tile;
    const lw_rope_norm norm = *given;
    const plane *planes = norm.planes;
    band b = band_of(&t, pairing, pairing);
    b.normalises = true;
    b.gain_step = norm.plane_step[1];
    b.weight = norm.weight;
    b.weight_offset = (real)norm.weight_offset;
    for (int64_t token = 0, half = t.rotation->dim / 2; token < t.tokens; token++) {
        move_to_token(&b, &t, token);
        b.scales = planes[LW_SCALE_PLANE] + token * norm.plane_step[0];
        b.gains = planes[LW_GAIN_PLANE] + token * norm.plane_step[0];
        turn_block(&b, 0, half);
    }
}

void VARIANT(rope_normed)(const lw_rope_tile *tile, const lw_rope_norm *norm) {
    if (tile->rotation->pairing == LW_HALF)
        normalise_and_turn(tile, norm, LW_HALF);
    else
        normalise_and_turn(tile, norm, LW_INTERLEAVED);
}
