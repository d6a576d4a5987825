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
constexpr u32 SIDE = CELL + 2 * RADIUS;
// Of a cell in shared memory. Two warps' cells lie side by side, which puts a strip in all banks.
constexpr int PITCH = 2 * (8 + CELL + 8);
// If no more lanes than this have pixels that pass, scoring them is cheaper than more tests.
constexpr u32 FEW = 6;
// A cell's result is its score above this many bits of place. The place counts down in raster
// order, so that the largest word is the best corner, and the first of equals. Zero: no corner.
constexpr u32 PLACE_BITS = 10;
constexpr u32 LAST_PLACE = CELL * CELL - 1;

// The greatest, over all arcs of nine, of the least within the arc. Arcs go in pairs that share
// eight.
__device__ inline int best_arc(const int (&ring)[16]) {
    int two[8], four[8], result = 0;
#pragma unroll
    for (u32 i = 0; i < 8; i++) two[i] = min(ring[2 * i + 1], ring[(2 * i + 2) % 16]);
#pragma unroll
    for (u32 i = 0; i < 8; i++) four[i] = min(two[i], two[(i + 1) % 8]);
#pragma unroll
    for (u32 i = 0; i < 8; i++) {
        int eight = min(four[i], four[(i + 2) % 8]);
        result = max(result, min(eight, max(ring[2 * i], ring[(2 * i + 9) % 16])));
    }
    return result;
}

// The ring of a pixel, clockwise from north: pixel `i` and pixel `i + 8` are opposite.
__device__ constexpr int ring_x(u32 i) {
    constexpr int X[16] = {0, 1, 2, 3, 3, 3, 2, 1, 0, -1, -2, -3, -3, -3, -2, -1};
    return X[i % 16];
}
__device__ constexpr int ring_y(u32 i) { return ring_x(i + 12); }

// The largest threshold at which the pixel is a corner. If that is below `wanted`, so is the
// result.
__device__ inline int score(const u8 *pixel, int wanted) {
    int ring[16], centre = *pixel;
#pragma unroll
    for (u32 i = 0; i < 16; i++) ring[i] = pixel[ring_y(i) * PITCH + ring_x(i)];
    // The compass points mostly rule out either a brighter or a darker arc, which halves the work.
    bool can_be_brighter = min(max(ring[0], ring[8]), max(ring[4], ring[12])) - centre > wanted;
    bool can_be_darker = centre - max(min(ring[0], ring[8]), min(ring[4], ring[12])) > wanted;
    int sign = can_be_brighter ? 1 : -1;
#pragma unroll
    for (u32 i = 0; i < 16; i++) ring[i] = ring[i] * sign - centre * sign;
    int best = best_arc(ring);
    if (can_be_brighter && can_be_darker) {
#pragma unroll
        for (u32 i = 0; i < 16; i++) ring[i] = -ring[i];
        best = max(best, best_arc(ring));
    }
    return best - 1;
}

// Four pixels, a byte each, and a quick test that no corner among them fails.
struct Four {
    const u32 *word;
    // Added to a difference, it sets the top bit if that is above the threshold. A carry into the
    // next byte, or a threshold above 127, only lets more pass.
    u32 lift;

    __device__ u32 differs(u32 i) const {
        const u32 *row = word + ring_y(i) * (PITCH / 4);
        u32 other = ring_x(i) == 0  ? row[0]
                    : ring_x(i) > 0 ? __funnelshift_r(row[0], row[1], 8 * ring_x(i))
                                    : __funnelshift_r(row[-1], row[0], 32 + 8 * ring_x(i));
        u32 difference = __vabsdiffu4(other, *word);
        return difference | (difference + lift);
    }

    // Any arc of nine takes in one of two opposite pixels. The top bit of each byte says if it can.
    __device__ u32 passes(u32 i) const { return differs(i) | differs(i + 8); }
};

// Copies a cell and its surroundings to shared memory, with all loads in flight together. What lies
// outside the picture is arbitrary, but inside the slot's memory.
__device__ inline const u8 *fetch_cell(const u8 *luma, int pitch, int left, int top) {
    constexpr u32 ACROSS = PITCH / 2 / 8, DOWN = WARP / ACROSS, TURNS = (SIDE + DOWN - 1) / DOWN;
    __shared__ uint2 pairs[WARPS / 2][SIDE][2][ACROSS];
    int row = lane() / ACROSS, column = lane() % ACROSS;
    int at = (top - (int)RADIUS + row) * pitch + left - 8 + 8 * column;
    uint2 held[TURNS];
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++) {
        held[turn] =
            __ldg(reinterpret_cast<const uint2 *>(luma + max(at + turn * (int)DOWN * pitch, 0)));
    }
    __syncwarp();
#pragma unroll
    for (u32 turn = 0; turn < TURNS; turn++) {
        if (row < DOWN && row + turn * DOWN < SIDE) {
            pairs[warp() / 2][row + turn * DOWN][warp() % 2][column] = held[turn];
        }
    }
    __syncwarp();
    return reinterpret_cast<const u8 *>(&pairs[warp() / 2][RADIUS][warp() % 2][1]);
}

// The pixels that passed the quick tests. They wait until there is one for each lane to score.
struct Queue {
    u16 *places;
    u32 length;

    __device__ void add(u32 found, u32 first_place) {
#pragma unroll
        for (u32 i = 0; i < 4; i++) {
            bool is_found = found & 0x80 << 8 * i;
            u32 voters = __ballot_sync(ALL_LANES, is_found);
            if (is_found) places[length + __popc(voters & ((1u << lane()) - 1))] = first_place + i;
            length += __popc(voters);
        }
        __syncwarp();
    }

    // Scores a warp's worth, and returns the best of those and of `best`.
    __device__ u32 take(const u8 *cell, u32 threshold, u32 best) {
        u32 count = min(length, WARP);
        length -= count;
        if (lane() < count) {
            u32 place = places[length + lane()];
            int wanted = max(threshold, best >> PLACE_BITS);
            int scored = score(cell + place / CELL * PITCH + place % CELL, wanted);
            if (scored >= wanted) best = max(best, scored << PLACE_BITS | LAST_PLACE - place);
        }
        __syncwarp();
        for (u32 step = WARP / 2; step; step /= 2) {
            best = max(best, __shfl_xor_sync(ALL_LANES, best, step));
        }
        return best;
    }
};

__device__ inline u32 lift_for(u32 threshold) { return (127 - min(threshold, 127)) * 0x01010101; }

__device__ u32 best_in_cell(const CornersParams &params, const u8 *luma, u32 left, u32 top) {
    __shared__ u16 queues[WARPS][STRIP * CELL + WARP];
    const Geometry &geometry = params.geometry;
    const u8 *cell = fetch_cell(luma, geometry.pitch, left, top);
    u32 column = lane() % 8 * 4, row = lane() / 8, best = 0;
    u32 inside = first_bytes((int)(geometry.width - RADIUS) - (int)(left + column)) &
                 ~first_bytes((int)RADIUS - (int)(left + column)) & 0x80808080;
    // A bit for each row of the cell, from this lane's first on.
    u32 rows_inside =
        __ballot_sync(ALL_LANES, top + lane() - RADIUS < geometry.height - 2 * RADIUS) >> row;
    Four four = {reinterpret_cast<const u32 *>(cell + row * PITCH + column),
                 lift_for(params.threshold)};
    Queue queue = {queues[warp()], 0};

#pragma unroll 1
    for (u32 strip = 0; strip < CELL; strip += STRIP, four.word += STRIP * PITCH / 4) {
        u32 found = (rows_inside >> strip & 1) * inside & four.passes(0) & four.passes(4);
        u32 voters = __ballot_sync(ALL_LANES, found);
        if (!voters) continue;
        if (__popc(voters) > FEW) {
#pragma unroll
            for (u32 i = 1; i < 4; i++) found &= four.passes(i) & four.passes(i + 4);
        }
        queue.add(found, strip * CELL + 4 * lane());
        while (queue.length >= WARP) {
            best = queue.take(cell, params.threshold, best);
            // Later strips lose ties, so they have to beat this score.
            if (best) four.lift = lift_for((best >> PLACE_BITS) + 1);
        }
    }
    return queue.length ? queue.take(cell, params.threshold, best) : best;
}

__device__ inline void find_corners(const CornersParams &params, const Job &job) {
    u32 *results = reinterpret_cast<u32 *>(result_of(params.stage, job));
    u32 across = params.geometry.pitch / CELL;
    u32 cells = across * ((params.geometry.height + CELL - 1) / CELL);
    for (u32 cell = first_warp_task(); cell < cells; cell += warps_in_grid()) {
        u32 best = best_in_cell(params, job.picture, cell % across * CELL, cell / across * CELL);
        if (lane() == 0) results[cell] = best;
    }
}

extern "C" __global__ void __launch_bounds__(BLOCK, 4) corners(CornersParams params) {
    run_branch(params.stage, [&](const Job &job) { find_corners(params, job); });
}
