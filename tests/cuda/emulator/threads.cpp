#include "threads.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <numeric>
#include <random>
#include <string>
#include <string_view>
#include <sys/mman.h>
#include <ucontext.h>
#include <vector>

namespace emulator {

Registers now;

namespace {

constexpr unsigned WARP = 32;
constexpr size_t STACK_BYTES = 64 << 10, CHUNK = 16;

[[noreturn]] void fail(const char *reason) {
    (void)fprintf(stderr, "CUDA emulator: %s, in block %u\n", reason, now.block.x);
    abort();
}

/* What a thread waits for. */
enum State { READY, FOR_WARP, FOR_BLOCK, FOR_CLUSTER, DONE };

struct Copy {
    void *to;
    std::array<char, CHUNK> bytes;
};

using Context = std::array<void *, 5>;

struct Thread {
    Context context;
    State state = DONE;
    int line = 0; /* of the barrier */
    unsigned turn = 0;
    bool has_waited = false; /* for the previous kernel */
    std::vector<Copy> copies;
};

struct Warp {
    unsigned block, first;
    State state;
    std::array<WarpValues, 2> passed;
};

struct Block {
    char *shared;
    unsigned warps_left;
    bool has_started; /* as far as the other blocks of its cluster can know */
};

std::deque<Thread> threads; /* kept from one launch to the next */
std::vector<Warp> warps;
std::vector<Block> blocks;
Thread *thread;
Warp *warp;
Context scheduler;
void (*running_kernel)(const void *);
const void *running_argument;
std::minstd_rand shuffler; // NOLINT: the same order on every run

/* swapcontext would make a system call each time. */
[[gnu::noinline]] void jump(Context &to) { __builtin_longjmp(to.data(), 1); }

[[gnu::noinline]] void pass(Context &from, Context &to) {
    if (!__builtin_setjmp(from.data()))
        jump(to);
}

void wait(State state, int line) {
    thread->state = state;
    thread->line = line;
    pass(thread->context, scheduler);
}

void live() {
    for (;;) {
        wait(DONE, 0);
        thread->has_waited = false;
        running_kernel(running_argument);
        if (!thread->has_waited)
            fail("a thread did not wait for the previous kernel");
        if (!thread->copies.empty())
            fail("a thread ended before its copies");
    }
}

[[gnu::noinline]] void add_thread() {
    thread = &threads.emplace_back();
    static ucontext_t start;
    getcontext(&start);
    start.uc_stack.ss_sp =
        mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    /* Stacks that end alike would evict each other from the cache. */
    start.uc_stack.ss_size = STACK_BYTES - threads.size() % 64 * 64;
    makecontext(&start, live, 0);
    if (!__builtin_setjmp(scheduler.data()))
        setcontext(&start);
}

bool is_omitted(Site site) {
    static const char *const omitted = getenv("LANEWISE_EMULATOR_OMIT");
    if (!omitted)
        return false;
    const std::string_view path = site.file;
    return std::string(path.substr(path.rfind('/') + 1)) + ":" + std::to_string(site.line) ==
           omitted;
}

/* Until it waits for other warps. The kernels keep a warp's threads at the same barriers. */
void run_warp(unsigned index, unsigned first_block) {
    warp = &warps[index];
    now.block.x = first_block + warp->block;
    now.shared = blocks[warp->block].shared;
    std::array<Thread *, WARP> lanes;
    for (unsigned lane = 0; lane < WARP; lane++)
        lanes[lane] = &threads[index * WARP + lane];
    do {
        const auto start = unsigned(shuffler()), step = unsigned(shuffler()) | 1;
        for (unsigned i = 0; i < WARP; i++) {
            const unsigned lane = (start + i * step) % WARP;
            thread = lanes[lane];
            now.thread.x = warp->first + lane;
            pass(scheduler, thread->context);
        }
        for (const Thread *lane : lanes)
            if (lane->state != thread->state || lane->line != thread->line)
                fail("a warp's threads are at different barriers");
    } while (thread->state == FOR_WARP);
    warp->state = thread->state;
    blocks[warp->block].warps_left -= warp->state == DONE;
}

/* Lets the warps [first, end) go on if all wait for the same. */
void release(State state, unsigned first, unsigned end, std::vector<unsigned> &ready) {
    if (!std::all_of(&warps[first], &warps[first] + (end - first),
                     [&](const Warp &w) { return w.state == state; }))
        return;
    for (unsigned i = first; i < end; i++) {
        warps[i].state = READY;
        ready.push_back(i);
    }
}

void run_cluster(Grid grid, unsigned first_block) {
    const unsigned per_block = grid.threads / WARP, count = per_block * grid.cluster;
    for (Block &block : blocks) {
        memset(block.shared, 0xff, grid.shared_bytes); /* NaN, for whoever reads it too early */
        block.warps_left = per_block;
        block.has_started = false;
    }
    for (unsigned i = 0; i < count; i++)
        warps[i] = {i / per_block, i % per_block * WARP, READY, {}};
    for (unsigned i = 0; i < count * WARP; i++)
        threads[i].turn = 0;
    std::vector<unsigned> ready(count);
    std::iota(ready.begin(), ready.end(), 0);
    std::shuffle(ready.begin(), ready.end(), shuffler);
    const bool blocks_run_ahead = shuffler() % 2; /* those just released go first */
    while (!ready.empty()) {
        const size_t choice =
            blocks_run_ahead ? std::min<size_t>(ready.size(), per_block) : ready.size();
        std::swap(ready[ready.size() - 1 - shuffler() % choice], ready.back());
        const unsigned index = ready.back(), first = index - index % per_block;
        ready.pop_back();
        run_warp(index, first_block);
        release(FOR_BLOCK, first, first + per_block, ready);
        release(FOR_CLUSTER, 0, count, ready);
    }
    if (std::any_of(blocks.begin(), blocks.end(), [](const Block &b) { return b.warps_left; }))
        fail("some warps wait for ever");
}

} // namespace

void run(void (*kernel)(const void *), const void *argument, Grid grid) {
    if (grid.threads % WARP)
        fail("a block has part of a warp");
    running_kernel = kernel;
    running_argument = argument;
    now.block_size.x = grid.threads;
    now.grid_size.x = grid.blocks;
    while (threads.size() < size_t(grid.threads) * grid.cluster)
        add_thread();
    warps.resize(size_t(grid.threads) / WARP * grid.cluster);
    blocks.resize(grid.cluster);
    for (Block &block : blocks)
        block.shared = static_cast<char *>(aligned_alloc(CHUNK, grid.shared_bytes));

    std::vector<unsigned> order(grid.blocks / grid.cluster);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), shuffler);
    for (const unsigned cluster : order)
        run_cluster(grid, cluster * grid.cluster);
    for (const Block &block : blocks)
        free(block.shared);
}

void sync_warp(Site site) {
    if (!is_omitted(site))
        wait(FOR_WARP, site.line);
}

void sync_block(Site site) {
    if (!is_omitted(site))
        wait(FOR_BLOCK, site.line);
}

void sync_blocks(Site site) {
    if (is_omitted(site))
        return;
    blocks[warp->block].has_started = true;
    wait(FOR_CLUSTER, site.line);
}

void wait_for_previous_kernel() { thread->has_waited = true; }

const WarpValues &exchange(const LaneValues &values) {
    auto &passed = warp->passed[thread->turn ^= 1];
    passed[now.thread.x % WARP] = values;
    wait(FOR_WARP, 0);
    return passed;
}

void copy_later(void *to, const void *loaded) {
    Copy &copy = thread->copies.emplace_back();
    copy.to = to;
    std::copy_n(static_cast<const char *>(loaded), CHUNK, copy.bytes.begin());
}

void await_copies(Site site) {
    if (is_omitted(site))
        return;
    for (const Copy &copy : thread->copies)
        memcpy(copy.to, copy.bytes.data(), CHUNK);
    thread->copies.clear();
}

void *in_block(void *mine, unsigned rank) {
    if (rank >= blocks.size() || !blocks[rank].has_started || !blocks[rank].warps_left)
        fail("a thread reached into a block that is not running");
    return blocks[rank].shared + (static_cast<char *>(mine) - now.shared);
}

} // namespace emulator
