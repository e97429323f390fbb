/* The sum of each row, which finishes the gradient of an operand that broadcasts. */
#include "cuda/kernels/skeleton.cuh"

namespace {

template <class Row> struct Sum : OperatorDefaults {
    using Real = typename Row::Real;
    using Partial = double;

    Row &row;
    Real sum = 0;

    DEVICE explicit Sum(Row &r) : row(r) {}

    DEVICE void reduce() {
        row.for_each_pack([&](PackIndex pack) {
            sum += total(row.mask_tail(row.load(LW_ROLE_X, pack), pack, 0));
        });
        sum = row.team.sum(sum);
    }

    DEVICE Partial export_partial() const { return sum; }
    static DEVICE Partial merge(const Job &, Partial a, Partial b) { return a + b; }
    DEVICE void import_stats(Partial whole) { sum = Real(whole); }
    DEVICE void store() const { row.write_scalar(LW_ROLE_OUT, sum); }
};

} // namespace

const lw_cuda_operator lw_cuda_sum_operator = describe_operator<Sum>();
