// The `corners` branch, which finds the best FAST-9 corner of each cell.
//
// Each warp takes one cell at a time. It copies the cell to shared memory, rules out most pixels
// with a quick test, queues the rest, and scores the queued pixels one per lane.
#include "stage.cuh"

struct CornersParams {
    Stage stage;
    Geometry geometry;
    u32 threshold;
    u32 unused;  // Explicit padding.
};
ASSERT_SIZE(CornersParams, 48);
ASSERT_FIELD(CornersParams, stage, 0, 24);
ASSERT_FIELD(CornersParams, geometry, 24, 16);
ASSERT_FIELD(CornersParams, threshold, 40, 4);
ASSERT_FIELD(CornersParams, unused, 44, 4);

// The radius of FAST's ring of sixteen pixels.
constexpr u32 RADIUS = 3;
// A warp tests a strip of this many rows at a time, with four pixels in each lane.
constexpr u32 STRIP = 4;
// The side of a cell together with the border that its rings reach.
constexpr u32 SIDE = CELL + 2 * RADIUS;
// The bytes between the rows of a cell in shared memory. Two warps' cells lie side by side, which
// spreads a strip over all the banks.
constexpr int PITCH = 2 * (8 + CELL + 8);
// If no more lanes than this have pixels that pass, scoring them is cheaper than more tests.
constexpr u32 FEW = 6;
// A cell's result is `score << PLACE_BITS | LAST_PLACE - place`, where `place` is the corner's index
// within the cell, in raster order. The largest word is therefore the best corner, and the first one
// if scores are equal. Zero means that the cell has no corner.
constexpr u32 PLACE_BITS = 10;
constexpr u32 LAST_PLACE = CELL * CELL - 1;

// Takes the minimum within each arc of nine values of the ring, and returns the greatest of these
// minima, or zero. The arcs are handled in pairs that share eight values.
__device__ inline int best_arc(const int (&ring)[16]) {
    int two[8], four[8];
    int result = 0;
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

// These two return the offset of pixel `i` of the ring, which runs clockwise from north. Pixels `i`
// and `i + 8` are opposite.
__device__ constexpr int ring_x(u32 i) {
    constexpr int X[16] = {0, 1, 2, 3, 3, 3, 2, 1, 0, -1, -2, -3, -3, -3, -2, -1};
    return X[i % 16];
}
__device__ constexpr int ring_y(u32 i) { return ring_x(i + 12); }

// Returns the largest threshold at which the pixel is a corner. If that threshold is below `wanted`,
// the result is some value below `wanted`.
__device__ inline int score(const u8 *pixel, int wanted) {
    int ring[16];
    int centre = *pixel;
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

// Tests the four pixels of one word at once. Every corner passes, and most other pixels do not.
struct QuickTest {
    const u32 *word;
    // Adding `lift` to a difference sets its top bit if the difference is above the threshold. A
    // carry into the next byte, or a threshold above 127, only lets more pixels pass.
    u32 lift;

    // Sets the top bit of each byte whose pixel differs enough from pixel `i` of its ring.
    __device__ u32 differs(u32 i) const {
        const u32 *row = word + ring_y(i) * (PITCH / 4);
        u32 other = ring_x(i) == 0  ? row[0]
                    : ring_x(i) > 0 ? __funnelshift_r(row[0], row[1], 8 * ring_x(i))
                                    : __funnelshift_r(row[-1], row[0], 32 + 8 * ring_x(i));
        u32 difference = __vabsdiffu4(other, *word);
        return difference | (difference + lift);
    }

    // Any arc of nine contains one of two opposite ring pixels. Sets the top bit of each byte whose
    // pixel differs enough from at least one of the two.
    __device__ u32 passes(u32 i) const { return differs(i) | differs(i + 8); }
};

// Copies a cell and its border to shared memory, with all loads in flight together, and returns the
// address of the cell's first pixel. Bytes from outside the picture are arbitrary, but they come
// from inside the slot's memory.
__device__ inline const u8 *fetch_cell(const u8 *luma, int pitch, int left, int top) {
    constexpr u32 ACROSS = PITCH / 2 / 8;
    constexpr u32 DOWN = WARP / ACROSS;
    constexpr u32 TURNS = (SIDE + DOWN - 1) / DOWN;
    __shared__ uint2 pairs[WARPS / 2][SIDE][2][ACROSS];
    int row = lane() / ACROSS;
    int column = lane() % ACROSS;
    int at = (top - (int)RADIUS + row) * pitch + left - 8 + 8 * column;
    uint2 held[TURNS];
    // Only the first turn can reach before the picture.
    held[0] = __ldg(reinterpret_cast<const uint2 *>(luma + (u32)max(at, 0)));
#pragma unroll
    for (u32 turn = 1; turn < TURNS; turn++) {
        held[turn] = __ldg(reinterpret_cast<const uint2 *>(luma + (at + turn * DOWN * pitch)));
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

// The pixels that passed the quick test. They are queued until there is one for each lane to score.
struct Queue {
    u16 *places;
    u32 length;

    // Queues each of this lane's four pixels whose byte in `found` has its top bit set.
    __device__ void add(u32 found, u32 first_place) {
#pragma unroll
        for (u32 i = 0; i < 4; i++) {
            bool is_found = found & 0x80 << 8 * i;
            u32 lanes_found = __ballot_sync(ALL_LANES, is_found);
            if (is_found) {
                places[length + __popc(lanes_found & ((1u << lane()) - 1))] = first_place + i;
            }
            length += __popc(lanes_found);
        }
        __syncwarp();
    }

    // Takes up to one pixel per lane from the queue and scores it. Returns the best result so far,
    // which includes `best`.
    __device__ u32 score_batch(const u8 *cell, u32 threshold, u32 best) {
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

// Returns the result of the cell at (left, top), in every lane.
__device__ u32 best_in_cell(const CornersParams &params, const u8 *luma, u32 left, u32 top) {
    __shared__ u16 queues[WARPS][STRIP * CELL + WARP];
    const Geometry &geometry = params.geometry;
    const u8 *cell = fetch_cell(luma, geometry.pitch, left, top);
    u32 column = lane() % 8 * 4;
    u32 row = lane() / 8;
    u32 best = 0;
    // The top bit of each byte is set if that column's rings lie inside the picture.
    u32 inside = first_bytes((int)(geometry.width - RADIUS) - (int)(left + column)) &
                 ~first_bytes((int)RADIUS - (int)(left + column)) & 0x80808080;
    // The same for rows, with one bit for each row of the cell from this lane's first row on.
    u32 rows_inside =
        __ballot_sync(ALL_LANES, top + lane() - RADIUS < geometry.height - 2 * RADIUS) >> row;
    QuickTest test = {reinterpret_cast<const u32 *>(cell + row * PITCH + column),
                      lift_for(params.threshold)};
    Queue queue = {queues[warp()], 0};

#pragma unroll 1
    for (u32 strip = 0; strip < CELL; strip += STRIP, test.word += STRIP * PITCH / 4) {
        // North and south need no shifts, and in a smooth picture they rule out most strips.
        u32 found = test.passes(0) & inside;
        if (!__any_sync(ALL_LANES, found)) continue;
        found = (rows_inside >> strip & 1) * found & test.passes(4);
        u32 lanes_found = __ballot_sync(ALL_LANES, found);
        if (!lanes_found) continue;
        if (__popc(lanes_found) > FEW) {
#pragma unroll
            for (u32 i = 1; i < 4; i++) found &= test.passes(i) & test.passes(i + 4);
        }
        queue.add(found, strip * CELL + 4 * lane());
        while (queue.length >= WARP) {
            best = queue.score_batch(cell, params.threshold, best);
            // Later strips lose ties, so they have to beat this score.
            if (best) test.lift = lift_for((best >> PLACE_BITS) + 1);
        }
    }
    return queue.length ? queue.score_batch(cell, params.threshold, best) : best;
}

__device__ inline void find_corners(const CornersParams &params, const Job &job) {
    u32 *results = reinterpret_cast<u32 *>(result_of(params.stage, job));
    TaskGrid grid(params.geometry.pitch / CELL);
    u32 cells = grid.across * ((params.geometry.height + CELL - 1) / CELL);
    for (u32 cell = first_warp_task(); cell < cells; cell += warps_in_grid()) {
        u32 left = grid.column(cell) * CELL;
        u32 top = grid.row(cell) * CELL;
        u32 best = best_in_cell(params, job.picture, left, top);
        if (lane() == 0) results[cell] = best;
    }
}

extern "C" __global__ void __launch_bounds__(BLOCK, 4) corners(CornersParams params) {
    run_branch(params.stage, [&](const Job &job) { find_corners(params, job); });
}
