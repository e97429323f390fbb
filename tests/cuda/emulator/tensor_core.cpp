/* The fragment layouts are those of the PTX manual. For lane 4g + t, each register holds two
 * elements, of which the first is in its low half:
 *
 *     A   registers 0 to 3: row g, g + 8, g, g + 8; columns 2t, 2t, 2t + 8, 2t + 8
 *     B   registers 0 and 1: rows 2t and 2t + 8; column g
 *     C   rows g and g + 8; columns 2t and 2t + 1 */
#include "tensor_core.h"

#include "core/dtype.h"

#include <algorithm>
#include <cmath>

namespace emulator {

namespace {

constexpr unsigned DEPTH = 16;

double get_element(bool is_f16, uint32_t pair, unsigned k) {
    const auto bits = uint16_t(pair >> k % 2 * 16);
    return is_f16 ? lw_f16_to_f32(bits) : lw_f32_from_bits(uint32_t(bits) << 16);
}

/* PTX leaves the rounding open. This is pessimistic: the terms are truncated to one bit below the
 * last place of the largest, and their sum is truncated too. */
float add_terms(const std::array<double, DEPTH + 1> &terms) {
    double max_magnitude = 0, sum = 0;
    for (const double term : terms)
        max_magnitude = std::fmax(max_magnitude, std::fabs(term)), sum += term;
    if (!std::isnormal(max_magnitude) || std::isnan(sum))
        return float(sum);
    const double unit = std::ldexp(1, std::ilogb(max_magnitude) - 24), per_unit = 1 / unit;
    sum = 0;
    for (const double term : terms)
        sum += double(int64_t(term * per_unit)) * unit;
    const auto rounded = float(sum);
    return std::isfinite(rounded) && std::fabs(rounded) > std::fabs(sum)
               ? std::nextafter(rounded, 0.0F)
               : rounded;
}

} // namespace

void multiply_accumulate(bool is_f16, float *top, float *bottom, const LaneValues &fragments) {
    const WarpValues &lanes = exchange(fragments);
    const unsigned g = now.thread.x % 32 / 4, t = now.thread.x % 4;
    for (unsigned half = 0; half < 2; half++)
        for (unsigned i = 0; i < 2; i++) {
            float &c = (half ? bottom : top)[i];
            std::array<double, DEPTH + 1> terms;
            terms[DEPTH] = c;
            for (unsigned k = 0; k < DEPTH; k++)
                terms[k] = get_element(is_f16, lanes[4 * g + k % 8 / 2][k / 8 * 2 + half], k) *
                           get_element(is_f16, lanes[4 * (2 * t + i) + k % 8 / 2][4 + k / 8], k);
            c = add_terms(terms);
        }
}

} // namespace emulator
