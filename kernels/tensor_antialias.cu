// The kernel of a tensor with the filter `antialias`, which averages all the pixels under a triangle
// that is two of the tensor's pixels wide.
//
// The filter is separable. A warp first blends the rows for a stretch of the picture's columns, with
// adjacent lanes on adjacent pixels. Each lane then blends the columns of one pixel of the tensor.
#include "readers.cuh"
#include "tensor_output.cuh"

// The fractional bits of a footprint's weights.
constexpr u32 FOOTPRINT_BITS = 22;
// The picture's columns that a warp holds in shared memory at a time.
constexpr u32 STRETCH = 256;

// The pixels that one output column or row blends, and where their weights start.
struct __align__(8) Footprint {
    u16 first, count;
    u32 weights_at;
};
ASSERT_SIZE(Footprint, 8);
ASSERT_FIELD(Footprint, first, 0, 2);
ASSERT_FIELD(Footprint, count, 2, 2);
ASSERT_FIELD(Footprint, weights_at, 4, 4);

struct AntialiasParams {
    Stage stage;
    TensorOutput output;  // Its segments have at most one pixel for each lane.
    const Footprint *columns;
    const Footprint *rows;
    const u32 *weights;
    Reading reading;
};
ASSERT_SIZE(AntialiasParams, 160);
ASSERT_FIELD(AntialiasParams, stage, 0, 24);
ASSERT_FIELD(AntialiasParams, output, 24, 72);
ASSERT_FIELD(AntialiasParams, columns, 96, 8);
ASSERT_FIELD(AntialiasParams, rows, 104, 8);
ASSERT_FIELD(AntialiasParams, weights, 112, 8);
ASSERT_FIELD(AntialiasParams, reading, 120, 40);

// A weighted sum of pixels.
struct Average {
    static constexpr u32 HALF = 1 << (FOOTPRINT_BITS - 1);
    uint3 sum = {HALF, HALF, HALF};

    __device__ void add(u32 word, u32 weight) {
        uint3 rgb = channels_of(word);
        sum.x += rgb.x * weight;
        sum.y += rgb.y * weight;
        sum.z += rgb.z * weight;
    }

    // A footprint's rounded weights can add up to a little over one.
    __device__ u32 word() const {
        auto level = [](u32 weighted) { return min(weighted >> FOOTPRINT_BITS, 255); };
        return word_of(make_uint3(level(sum.x), level(sum.y), level(sum.z)));
    }
};

__device__ void fill_antialiased(const AntialiasParams &params, const StridedReader &reader,
                                 const Segment &segment) {
    __shared__ u32 stretches[WARPS][STRETCH];
    u32 *stretch = stretches[warp()];
    Footprint row = params.rows[segment.y];
    Footprint column = params.columns[segment.x + min(lane(), segment.count - 1)];
    u32 column_end = column.first + column.count;
    u32 start = __shfl_sync(ALL_LANES, (u32)column.first, 0);
    u32 end = __shfl_sync(ALL_LANES, column_end, WARP - 1);
    const u32 *row_weights = params.weights + row.weights_at;
    const u32 *column_weights = params.weights + column.weights_at;

    Average across;
    for (u32 left = start; left < end; left += STRETCH) {
        u32 right = min(left + STRETCH, end);
        for (u32 x = left + lane(); x < right; x += WARP) {
            Average down;
#pragma unroll 4
            for (u32 i = 0; i < row.count; i++) {
                down.add(reader.at(x, row.first + i), __ldg(row_weights + i));
            }
            stretch[x - left] = down.word();
        }
        __syncwarp();
        for (u32 x = max(left, column.first); x < min(right, column_end); x++) {
            across.add(stretch[x - left], __ldg(column_weights + (x - column.first)));
        }
        __syncwarp();
    }
    segment.pixels[lane()] = across.word();
}

extern "C" __global__ void __launch_bounds__(BLOCK, 4) tensor_antialias(AntialiasParams params) {
    run_branch(params.stage, [&](const Job &job) {
        StridedReader reader(params.reading, job);
        write_segments(params.stage, params.output, job,
                       [&](const Segment &segment) { fill_antialiased(params, reader, segment); });
    });
}
