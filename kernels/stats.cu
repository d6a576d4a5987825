// The `stats` branch: integer sums for exposure and health. A warp takes a tile.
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

__device__ inline u32 sum_of_squares(u32 bytes) {
    u32 sum = 0;
#pragma unroll
    for (u32 i = 0; i < 4; i++) sum += byte_of(bytes, i) * byte_of(bytes, i);
    return sum;
}

struct Sixteen {
    u32 words[4];

    __device__ explicit Sixteen(const u8 *pixels) {
        uint4 loaded = __ldg(reinterpret_cast<const uint4 *>(pixels));
        words[0] = loaded.x, words[1] = loaded.y, words[2] = loaded.z, words[3] = loaded.w;
    }
};

struct Sums {
    u32 gradient_energy;
    u32 change;
};

// Takes in sixteen pixels from (x, y) on. Only at the picture's right EDGE do they need masks.
template <bool EDGE>
__device__ inline void measure(const Geometry &geometry, const Job &job, u32 x, u32 y, u32 *bins,
                               Sums &sums) {
    u32 at = y * geometry.pitch + x;
    // A missing neighbour is the pixel itself, which adds nothing.
    Sixteen here(job.picture + at);
    Sixteen below(job.picture + at + (y + 1 < geometry.height ? geometry.pitch : 0));
    Sixteen before((job.previous ? job.previous : job.picture) + at);
    u32 after = EDGE ? 0 : __ldg(job.picture + at + 16);
#pragma unroll
    for (u32 i = 0; i < 4; i++) {
        int inside = (int)geometry.width - (int)(x + 4 * i);
        u32 word = here.words[i];
        u32 right = __funnelshift_r(word, i < 3 ? here.words[i + 1] : after, 8);
        u32 across = __vabsdiffu4(word, right) & (EDGE ? first_bytes(inside - 1) : ~0u);
        sums.gradient_energy += sum_of_squares(across);
        sums.gradient_energy += sum_of_squares(__vabsdiffu4(word, below.words[i]));
        sums.change += __vsadu4(word, before.words[i]);
#pragma unroll
        for (int k = 0; k < 4; k++) {
            if (!EDGE || k < inside) atomicAdd(bins + byte_of(word, k) * COPIES, 1);
        }
    }
}

extern "C" __global__ void __launch_bounds__(BLOCK) stats(StatsParams params) {
    Job job = *params.stage.job;
    if (job.skip) return;
    u64 started_at = gpu_time();
    signal_start(params.stage, job, started_at);

    __shared__ u32 bins[256 * COPIES];
    for (u32 i = threadIdx.x; i < 256 * COPIES; i += BLOCK) bins[i] = 0;
    __syncthreads();

    const Geometry &geometry = params.geometry;
    Totals *totals = params.totals;
    Totals *result = reinterpret_cast<Totals *>(job.results + params.stage.result_offset);
    u32 *changes = reinterpret_cast<u32 *>(result + 1);
    u32 *own_bins = bins + lane() % COPIES;
    u32 across = geometry.pitch / CELL, tiles = across * ((geometry.height + CELL - 1) / CELL);
    u64 gradient_energy = 0;

    for (u32 tile = first_warp_task(); tile < tiles; tile += warps_in_grid()) {
        u32 x = tile % across * CELL + lane() % 2 * 16, top = tile / across * CELL;
        Sums sums = {0, 0};
        for (u32 y = top + lane() / 2; y < min(top + CELL, geometry.height); y += WARP / 2) {
            if (x + 16 < geometry.width) measure<false>(geometry, job, x, y, own_bins, sums);
            else measure<true>(geometry, job, x, y, own_bins, sums);
        }
        gradient_energy += sums.gradient_energy;
        u32 change = warp_sum(sums.change);
        if (lane() == 0) changes[tile] = change;
    }

    gradient_energy = warp_sum(gradient_energy);
    if (lane() == 0 && gradient_energy) atomicAdd(&totals->gradient_energy, gradient_energy);
    __syncthreads();
    u32 count = 0;
    for (u32 copy = 0; copy < COPIES; copy++) count += bins[threadIdx.x * COPIES + copy];
    if (count) atomicAdd(&totals->histogram[threadIdx.x], count);

    if (is_last_block(params.stage, Wrote::HostMemory)) {
        // Exchanging leaves the totals at zero for the next frame.
        u32 *from = reinterpret_cast<u32 *>(totals), *to = reinterpret_cast<u32 *>(result);
        __threadfence();
        for (u32 i = threadIdx.x; i < sizeof(Totals) / 4; i += BLOCK) to[i] = atomicExch(from + i, 0);
        signal_done(params.stage, job, started_at);
    }
}
