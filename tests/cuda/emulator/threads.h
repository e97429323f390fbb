/* A grid's threads as fibers. One runs until it must wait for others, and a warp until all of its
 * threads must wait for another's. Warps, threads and clusters take their turns in a shuffled
 * order, so whatever a missing barrier allows soon happens. */
#ifndef LW_EMULATOR_THREADS_H
#define LW_EMULATOR_THREADS_H

#include <array>
#include <cstddef>
#include <cstdint>

namespace emulator {

struct Grid {
    unsigned blocks, threads, cluster;
    size_t shared_bytes;
};

/* Stops the process, with the reason, if the threads can never finish or break a GPU's rule. */
void run(void (*kernel)(const void *), const void *argument, Grid grid);

constexpr unsigned SHARED_START = 0x480; /* the address of a block's shared memory */

struct Index {
    unsigned x;
};

/* As the running thread sees them. */
struct Registers {
    Index thread, block, block_size, grid_size;
    char *shared;
};
extern Registers now;

/* A place in the kernels. The one that LANEWISE_EMULATOR_OMIT names, as FILE:LINE, does nothing. */
struct Site {
    const char *file;
    int line;
};

void sync_warp(Site site);
void sync_block(Site site);
void sync_blocks(Site site); /* of a cluster */

/* Gives the registers that each thread of the warp passed. */
using LaneValues = std::array<uint32_t, 6>;
using WarpValues = std::array<LaneValues, 32>;
const WarpValues &exchange(const LaneValues &values);

/* A thread that ends without calling this stops the process. */
void wait_for_previous_kernel();

/* The copy happens only when it is waited for. */
void copy_later(void *to, const void *loaded);
void await_copies(Site site);
void *in_block(void *mine, unsigned rank);

} // namespace emulator

#endif
