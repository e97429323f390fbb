/* What the tests can see of a launch, read from the kernel's argument. */
#ifndef LW_EMULATOR_LAUNCHES_H
#define LW_EMULATOR_LAUNCHES_H

#include <cstddef>
#include <cstdint>

namespace emulator {

/* As in emulated.py. */
struct Launch {
    int64_t device, stream, blocks, threads, cluster, is_dependent;
    int64_t kernel, phase, team, tile_rows, visits, x_route;
};

/* Fills in the fields from `kernel` on, and returns the size of the argument. */
size_t describe_launch(const void *kernel, const void *argument, Launch &launch);

} // namespace emulator

#endif
