// The `stats` branch: the luma histogram, the gradient energy, and each tile's change since the last
// frame. All are integer sums. A block's task is a row of sixteen tiles.
//
// The gradient energy is the sum of (a - b)^2 over all pairs of adjacent pixels. Each term is
// a^2 + b^2 - 2ab, and each pixel is in four pairs unless it lies on an edge. The histogram therefore
// gives the squares, which leaves one product for each pixel to compute.
#include "stage.cuh"

// The sums over the whole picture. They are accumulated in device memory, and then moved to the start
// of the result. One word for each tile follows them there.
struct Totals {
    u32 histogram[256];
    u64 channel_sums[3];  // Added by `unpack`.
    u64 gradient_energy;
};
ASSERT_SIZE(Totals, 1056);
ASSERT_FIELD(Totals, histogram, 0, 1024);
ASSERT_FIELD(Totals, channel_sums, 1024, 24);
ASSERT_FIELD(Totals, gradient_energy, 1048, 8);

struct StatsParams {
    Stage stage;
    Geometry geometry;
    Totals *totals;
};
ASSERT_SIZE(StatsParams, 48);
ASSERT_FIELD(StatsParams, stage, 0, 24);
ASSERT_FIELD(StatsParams, geometry, 24, 16);
ASSERT_FIELD(StatsParams, totals, 40, 8);

// A block keeps this many copies of the histogram, because neighbouring pixels tend to hit the same
// bin, and their atomic additions would wait for each other.
constexpr u32 COPIES = 8;
static_assert(BLOCK == 256, "a thread for each bin");
// A thread takes sixteen pixels of this many rows.
constexpr u32 ROWS = CELL / WARPS;
// The tiles in one task.
constexpr u32 TILES = 16 * WARP / CELL;

// Returns this thread's share of the correction for the picture's edges. A pixel on an edge is in one
// pair fewer. `measure` pairs the last row with itself, which gives it one pair more instead.
__device__ inline int edge_correction(const Geometry &geometry, const u8 *luma) {
    auto square = [&](u32 x, u32 y) {
        int level = __ldg(luma + (y * geometry.pitch + x));
        return level * level;
    };
    int sum = 0;
#pragma unroll 1
    for (u32 i = blockIdx.x * BLOCK + threadIdx.x; i < max(geometry.width, geometry.height);
         i += gridDim.x * BLOCK) {
        if (i < geometry.width) sum += square(i, geometry.height - 1) - square(i, 0);
        if (i < geometry.height) sum -= square(0, i) + square(geometry.width - 1, i);
    }
    return sum;
}

struct SixteenPixels {
    u32 words[4];

    __device__ void load(const u8 *pixels) {
        uint4 loaded = __ldg(reinterpret_cast<const uint4 *>(pixels));
        words[0] = loaded.x;
        words[1] = loaded.y;
        words[2] = loaded.z;
        words[3] = loaded.w;
    }

    __device__ u32 at(u32 index) const { return byte_of(words[index / 4], index % 4); }
};

struct Sums {
    u32 products;  // The sum of each pixel times the two to its right and below it.
    u32 change;
};

// Counts one thread's pixels, which start at (x, top), into `bins`, and returns their sums.
//
// Pixels past the right edge are zero, and are processed like any other. They add nothing to the
// products, and `add_up` subtracts what they add to bin 0.
__device__ inline Sums measure(const Geometry &geometry, const Job &job, u32 x, u32 top,
                               u32 *bins) {
    const u8 *previous = job.previous ? job.previous : job.picture;
    bool is_at_edge = x + 16 >= geometry.width;
    SixteenPixels current[ROWS + 1];
    SixteenPixels before[ROWS];
    // The pixel to the right of each sixteen.
    u32 beyond[ROWS];
#pragma unroll
    for (u32 row = 0; row <= ROWS; row++) {
        // The last row stands in for the row below it.
        u32 at = min(top + row, geometry.height - 1) * geometry.pitch + x;
        current[row].load(job.picture + at);
        if (row == ROWS) break;
        before[row].load(previous + at);
        beyond[row] = is_at_edge ? 0 : __ldg(job.picture + at + 16);
    }
    Sums sums = {0, 0};
#pragma unroll
    for (u32 row = 0; row < ROWS; row++) {
        // The changes come first, which frees the registers of the last frame's pixels.
        u32 change = 0;
#pragma unroll
        for (u32 i = 0; i < 4; i++) change += __vsadu4(current[row].words[i], before[row].words[i]);
        sums.change += top + row < geometry.height ? change : 0;
    }
#pragma unroll
    for (u32 row = 0; row < ROWS; row++) {
        if (top + row >= geometry.height) break;
#pragma unroll
        for (u32 i = 0; i < 16; i++) {
            u32 level = current[row].at(i);
            u32 right = i < 15 ? current[row].at(i + 1) : beyond[row];
            sums.products += level * (right + current[row + 1].at(i));
            u8 *bin = reinterpret_cast<u8 *>(bins) + level * (4 * COPIES);
            atomicAdd(reinterpret_cast<u32 *>(bin), 1);
        }
    }
    return sums;
}

// Processes this block's tasks. It writes each tile's change to the result, and adds to the totals.
__device__ inline void add_up(const StatsParams &params, const Job &job) {
    __shared__ u32 bins[256 * COPIES];
    // Tasks use the two halves of this array in turn, so that a task needs only one barrier.
    __shared__ u32 changes_by_warp[2][WARPS][TILES];
    for (u32 i = threadIdx.x; i < 256 * COPIES; i += BLOCK) bins[i] = 0;
    __syncthreads();

    const Geometry &geometry = params.geometry;
    Totals *totals = params.totals;
    u32 *changes = reinterpret_cast<u32 *>(result_of(params.stage, job) + sizeof(Totals));
    u32 tiles_across = geometry.pitch / CELL;
    u32 tasks_across = (tiles_across + TILES - 1) / TILES;
    u32 tasks = tasks_across * ((geometry.height + CELL - 1) / CELL);
    // A thread's share can be negative. It wraps, and the total is right.
    u64 gradient_energy = (long long)edge_correction(geometry, job.picture);

    for (u32 task = blockIdx.x, half = 0; task < tasks; task += gridDim.x, half ^= 1) {
        u32 first_tile = task % tasks_across * TILES;
        u32 tile_row = task / tasks_across;
        u32 x = first_tile * CELL + 16 * lane();
        u32 top = tile_row * CELL + ROWS * warp();
        Sums sums = {0, 0};
        if (x < geometry.width) sums = measure(geometry, job, x, top, bins + lane() % COPIES);
        gradient_energy -= 2ull * sums.products;
        u32 change = sums.change + __shfl_xor_sync(ALL_LANES, sums.change, 1);
        if (lane() % 2 == 0) changes_by_warp[half][warp()][lane() / 2] = change;
        __syncthreads();
        if (threadIdx.x < min(TILES, tiles_across - first_tile)) {
            change = 0;
            for (u32 i = 0; i < WARPS; i++) change += changes_by_warp[half][i][threadIdx.x];
            changes[tile_row * tiles_across + first_tile + threadIdx.x] = change;
        }
    }

    // The thread of bin 0 in block 0 subtracts the zero pixels past the right edge.
    u32 count = leads_grid() ? -(-geometry.width % 16 * geometry.height) : 0;
    // Each thread starts at another copy, which keeps a warp's reads in different banks.
    for (u32 i = 0; i < COPIES; i++) {
        count += bins[threadIdx.x * COPIES + (i + threadIdx.x * COPIES / WARP) % COPIES];
    }
    if (count) atomicAdd(&totals->histogram[threadIdx.x], count);
    gradient_energy = warp_sum(gradient_energy + (u64)count * (4 * threadIdx.x * threadIdx.x));
    if (lane() == 0 && gradient_energy) atomicAdd(&totals->gradient_energy, gradient_energy);
}

// Moves the totals to the result. The exchange leaves them at zero for the next frame.
__device__ inline void move_totals(const StatsParams &params, const Job &job) {
    u32 *from = reinterpret_cast<u32 *>(params.totals);
    u32 *to = reinterpret_cast<u32 *>(result_of(params.stage, job));
    __threadfence();
    for (u32 i = threadIdx.x; i < sizeof(Totals) / 4; i += BLOCK) to[i] = atomicExch(from + i, 0);
}

extern "C" __global__ void __launch_bounds__(BLOCK, 4) stats(StatsParams params) {
    run_branch(
        params.stage, [&](const Job &job) { add_up(params, job); },
        [&](const Job &job) { move_totals(params, job); });
}
