// The `corners` branch: the best FAST-9 corner of each cell. A warp takes a cell.
#include "stage.cuh"

struct CornersParams {
    Stage stage;
    Geometry geometry;
    u32 threshold;
    u32 unused;
};

constexpr u32 RADIUS = 3;
// A warp looks at a strip of this many rows at a time, four pixels a lane.
constexpr u32 STRIP = 4;
// A cell's result is its score above this many bits of place. The place counts down in raster
// order, so that the largest word is the best corner, and the first of equals. Zero: no corner.
constexpr u32 PLACE_BITS = 10;
constexpr u32 LAST_PLACE = CELL * CELL - 1;

struct Min {
    __device__ int operator()(int a, int b) const { return min(a, b); }
};
struct Max {
    __device__ int operator()(int a, int b) const { return max(a, b); }
};

// The `best` over all arcs of nine of the `worst` within the arc. Arcs go in pairs that share eight.
template <class Worst, class Best>
__device__ inline int best_arc(const int (&ring)[16], Worst worst, Best best) {
    int two[8], four[8], result = 0;
#pragma unroll
    for (u32 i = 0; i < 8; i++) two[i] = worst(ring[2 * i + 1], ring[(2 * i + 2) % 16]);
#pragma unroll
    for (u32 i = 0; i < 8; i++) four[i] = worst(two[i], two[(i + 1) % 8]);
#pragma unroll
    for (u32 i = 0; i < 8; i++) {
        int eight = worst(four[i], four[(i + 2) % 8]);
        int nine = worst(eight, best(ring[2 * i], ring[(2 * i + 9) % 16]));
        result = i ? best(result, nine) : nine;
    }
    return result;
}

// The largest threshold at which the pixel is a corner; negative if there is none.
__device__ int score(const u8 *pixel, int pitch) {
    constexpr int DX[16] = {0, 1, 2, 3, 3, 3, 2, 1, 0, -1, -2, -3, -3, -3, -2, -1};
    int ring[16];
#pragma unroll
    for (u32 i = 0; i < 16; i++) ring[i] = __ldg(pixel + DX[(i + 12) % 16] * pitch + DX[i]);
    int centre = __ldg(pixel);
    return max(best_arc(ring, Min(), Max()) - centre, centre - best_arc(ring, Max(), Min())) - 1;
}

// The top bit of each byte says whether that pixel of four could be a corner: any arc of nine
// takes in north or south, and east or west.
__device__ u32 candidates(const u8 *pixels, u32 pitch, u32 threshold) {
    const u32 *words = reinterpret_cast<const u32 *>(pixels);
    u32 centre = __ldg(words), limit = threshold * 0x01010101;
    auto differs = [=](u32 other) { return __vcmpgtu4(__vabsdiffu4(other, centre), limit); };
    u32 north = __ldg(words - RADIUS * pitch / 4), south = __ldg(words + RADIUS * pitch / 4);
    u32 west = __funnelshift_r(__ldg(words - 1), centre, 8);
    u32 east = __funnelshift_r(centre, __ldg(words + 1), 24);
    return (differs(north) | differs(south)) & (differs(west) | differs(east));
}

__device__ u32 best_in_cell(const CornersParams &params, const u8 *luma, u32 left, u32 top) {
    __shared__ u16 queues[WARPS][STRIP * CELL];
    u16 *queue = queues[warp()];
    const Geometry &geometry = params.geometry;
    const u8 *cell = luma + top * geometry.pitch + left;
    u32 column = lane() % 8 * 4;
    u32 columns_inside = first_bytes((int)(geometry.width - RADIUS) - (int)(left + column)) &
                         ~first_bytes((int)RADIUS - (int)(left + column));
    u32 best = 0, threshold = params.threshold;

    for (u32 strip = 0; strip < CELL && threshold < 255; strip += STRIP) {
        u32 row = strip + lane() / 8, found = 0;
        if (top + row >= RADIUS && top + row < geometry.height - RADIUS) {
            found = columns_inside &
                    candidates(cell + row * geometry.pitch + column, geometry.pitch, threshold);
        }
        if (!__any_sync(ALL_LANES, found)) continue;

        // Queue the survivors, so that scoring them keeps every lane busy.
        u32 queued = 0;
#pragma unroll
        for (u32 i = 0; i < 4; i++) {
            u32 voters = __ballot_sync(ALL_LANES, byte_of(found, i));
            u32 before = __popc(voters & ((1u << lane()) - 1));
            if (byte_of(found, i)) queue[queued + before] = row * CELL + column + i;
            queued += __popc(voters);
        }
        __syncwarp();
        for (u32 i = lane(); i < queued; i += WARP) {
            u32 place = queue[i];
            int scored = score(cell + place / CELL * geometry.pitch + place % CELL, geometry.pitch);
            if (scored >= (int)threshold) best = max(best, scored << PLACE_BITS | LAST_PLACE - place);
        }
        __syncwarp();
        for (u32 step = WARP / 2; step; step /= 2) {
            best = max(best, __shfl_xor_sync(ALL_LANES, best, step));
        }
        // Later strips lose ties, so they have to beat this score.
        if (best) threshold = (best >> PLACE_BITS) + 1;
    }
    return best;
}

extern "C" __global__ void __launch_bounds__(BLOCK) corners(CornersParams params) {
    Job job = *params.stage.job;
    if (job.skip) return;
    u64 started_at = gpu_time();
    signal_start(params.stage, job, started_at);

    u32 *results = reinterpret_cast<u32 *>(job.results + params.stage.result_offset);
    u32 across = params.geometry.pitch / CELL;
    u32 cells = across * ((params.geometry.height + CELL - 1) / CELL);
    for (u32 cell = first_warp_task(); cell < cells; cell += warps_in_grid()) {
        u32 best = best_in_cell(params, job.picture, cell % across * CELL, cell / across * CELL);
        if (lane() == 0) results[cell] = best;
    }
    if (is_last_block(params.stage, Wrote::HostMemory)) signal_done(params.stage, job, started_at);
}
