// The `stats` branch: integer sums for exposure and health. A block takes a row of sixteen tiles.
#include "stage.cuh"

// Summed in device memory, then moved to the head of the result; a word for each tile follows it.
struct Totals {
    u32 histogram[256];
    u64 channel_sums[3];  // Added by `unpack`.
    u64 gradient_energy;
};

struct StatsParams {
    Stage stage;
    Geometry geometry;
    Totals *totals;
};

// Lanes spread over several histograms, since neighbouring pixels tend to hit the same bin.
constexpr u32 COPIES = 8;
static_assert(BLOCK == 256, "a thread for each bin");
// A thread takes sixteen pixels of this many rows.
constexpr u32 ROWS = CELL / WARPS;
constexpr u32 TILES = 16 * WARP / CELL;

__device__ inline u32 add_squares(u32 sum, u32 bytes) {
#pragma unroll
    for (u32 i = 0; i < 4; i++) sum += byte_of(bytes, i) * byte_of(bytes, i);
    return sum;
}

struct Sixteen {
    u32 words[4];

    __device__ void load(const u8 *pixels) {
        uint4 loaded = __ldg(reinterpret_cast<const uint4 *>(pixels));
        words[0] = loaded.x, words[1] = loaded.y, words[2] = loaded.z, words[3] = loaded.w;
    }
};

struct Sums {
    u32 gradient_energy;
    u32 change;
};

// Takes in a thread's pixels from (x, top) on. Those past the right edge are zero, and are treated
// like any other: what they add to the gradient is taken off here, and to bin 0 at the end.
__device__ inline Sums measure(const Geometry &geometry, const Job &job, u32 x, u32 top,
                               u32 *bins) {
    const u8 *previous = job.previous ? job.previous : job.picture;
    bool is_at_edge = x + 16 >= geometry.width;
    Sixteen here[ROWS + 1], before[ROWS];
    u32 beyond[ROWS];
#pragma unroll
    for (u32 row = 0; row <= ROWS; row++) {
        // Below the last row is that row again, which adds nothing.
        u32 at = min(top + row, geometry.height - 1) * geometry.pitch;
        here[row].load(job.picture + at + x);
        if (row == ROWS) break;
        before[row].load(previous + at + x);
        beyond[row] = __ldg(job.picture + at + min(x + 16, geometry.width - 1));
    }
    Sums sums = {0, 0};
#pragma unroll
    for (u32 row = 0; row < ROWS; row++) {
        if (top + row >= geometry.height) break;
        u32 after = is_at_edge ? 0 : beyond[row];
        sums.gradient_energy -= is_at_edge ? beyond[row] * beyond[row] : 0;
#pragma unroll
        for (u32 i = 0; i < 4; i++) {
            u32 word = here[row].words[i], below = here[row + 1].words[i];
            u32 right = __funnelshift_r(word, i < 3 ? here[row].words[i + 1] : after, 8);
            sums.gradient_energy = add_squares(sums.gradient_energy, __vabsdiffu4(word, right));
            sums.gradient_energy = add_squares(sums.gradient_energy, __vabsdiffu4(word, below));
            sums.change += __vsadu4(word, before[row].words[i]);
#pragma unroll
            for (u32 k = 0; k < 4; k++) {
                u8 *bin = reinterpret_cast<u8 *>(bins) + byte_of(word, k) * (4 * COPIES);
                atomicAdd(reinterpret_cast<u32 *>(bin), 1);
            }
        }
    }
    return sums;
}

__device__ inline void add_up(const StatsParams &params, const Job &job) {
    __shared__ u32 bins[256 * COPIES];
    // Tasks take the two halves in turn, so that each needs one barrier.
    __shared__ u32 changes_by_warp[2][WARPS][TILES];
    for (u32 i = threadIdx.x; i < 256 * COPIES; i += BLOCK) bins[i] = 0;
    __syncthreads();

    const Geometry &geometry = params.geometry;
    Totals *totals = params.totals;
    u32 *changes = reinterpret_cast<u32 *>(result_of(params.stage, job) + sizeof(Totals));
    u32 tiles_across = geometry.pitch / CELL, across = (tiles_across + TILES - 1) / TILES;
    u32 tasks = across * ((geometry.height + CELL - 1) / CELL);
    u64 gradient_energy = 0;

    for (u32 task = blockIdx.x, half = 0; task < tasks; task += gridDim.x, half ^= 1) {
        u32 first_tile = task % across * TILES, tile_row = task / across;
        u32 x = first_tile * CELL + 16 * lane(), top = tile_row * CELL + ROWS * warp();
        Sums sums = {0, 0};
        if (x < geometry.width) sums = measure(geometry, job, x, top, bins + lane() % COPIES);
        gradient_energy += sums.gradient_energy;
        u32 change = sums.change + __shfl_xor_sync(ALL_LANES, sums.change, 1);
        if (lane() % 2 == 0) changes_by_warp[half][warp()][lane() / 2] = change;
        __syncthreads();
        if (threadIdx.x < min(TILES, tiles_across - first_tile)) {
            change = 0;
            for (u32 i = 0; i < WARPS; i++) change += changes_by_warp[half][i][threadIdx.x];
            changes[tile_row * tiles_across + first_tile + threadIdx.x] = change;
        }
    }

    gradient_energy = warp_sum(gradient_energy);
    if (lane() == 0 && gradient_energy) atomicAdd(&totals->gradient_energy, gradient_energy);
    u32 count = leads_grid() ? -(-geometry.width % 16 * geometry.height) : 0;
    // Each thread starts at another copy, which keeps a warp's reads in different banks.
    for (u32 i = 0; i < COPIES; i++) {
        count += bins[threadIdx.x * COPIES + (i + threadIdx.x * COPIES / WARP) % COPIES];
    }
    if (count) atomicAdd(&totals->histogram[threadIdx.x], count);
}

// Exchanging leaves the totals at zero for the next frame.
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
