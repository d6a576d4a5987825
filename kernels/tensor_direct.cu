// The bilinear kernels that need no RGB picture. Each reads the frame's own samples, in any 8-bit format
// but Bayer, and converts only the pixels that its taps select.
//
// The samples are in the capture buffer, or in the copy of their rows that `unpack` has kept. The
// capture buffer is uncached, so a warp first stages its segment's bytes in shared memory with
// 16-byte loads, and picks single samples only from there.
#include "tensor.cuh"

// The most 16-byte chunks that a segment needs of one row, over all the planes.
constexpr u32 ROW_CHUNKS = 64;

// Where a colour component's samples lie. That of pixel (x, y) is `(x >> shift_x) * step + byte`
// bytes into row `y >> shift_y` of its plane.
struct Component {
    u32 offset, stride;  // Of the plane.
    u32 byte, step, shift_x, shift_y;
};
ASSERT_SIZE(Component, 24);
ASSERT_FIELD(Component, offset, 0, 4);
ASSERT_FIELD(Component, stride, 4, 4);
ASSERT_FIELD(Component, byte, 8, 4);
ASSERT_FIELD(Component, step, 12, 4);
ASSERT_FIELD(Component, shift_x, 16, 4);
ASSERT_FIELD(Component, shift_y, 20, 4);

struct DirectParams {
    Stage stage;
    TensorOutput output;
    Taps taps;             // In the frame's pixels.
    const u8 *kept_frame;  // If this is null, the capture buffer is read.
    // Y, U and V, or R, G and B. Component `i` is in plane `i`, or in the last if there are fewer.
    Component components[3];
    Colour colour;
    u32 planes;
    // A row of the first plane is staged in whole groups of 2^group_shift pixels, as YUYV's pairs.
    u32 group_shift, group_bytes;
    u32 unused;  // Explicit padding.
};
ASSERT_SIZE(DirectParams, 240);
ASSERT_FIELD(DirectParams, stage, 0, 24);
ASSERT_FIELD(DirectParams, output, 24, 72);
ASSERT_FIELD(DirectParams, taps, 96, 24);
ASSERT_FIELD(DirectParams, kept_frame, 120, 8);
ASSERT_FIELD(DirectParams, components, 128, 72);
ASSERT_FIELD(DirectParams, colour, 200, 24);
ASSERT_FIELD(DirectParams, planes, 224, 4);
ASSERT_FIELD(DirectParams, group_shift, 228, 4);
ASSERT_FIELD(DirectParams, group_bytes, 232, 4);
ASSERT_FIELD(DirectParams, unused, 236, 4);

// The frame, as 16-byte chunks.
struct Chunks {
    const u8 *aligned;
    u32 skew;  // The bytes from `aligned` to the start of the frame.
    long long plane_shifts[2];
};

// The part of one row of the frame that a segment needs. Its planes lie one after another in one of
// the warp's two tiles of shared memory.
template <bool IS_RGB>
struct StagedRow {
    static constexpr u32 PER_LANE = ROW_CHUNKS / WARP;

    const DirectParams &params;
    // Where among all the tiles' bytes each component's sample of column 0 would be. These wrap.
    u32 origins[3];

    __device__ static uint4 *tiles() {
        __shared__ uint4 chunks[WARPS * 2 * ROW_CHUNKS];
        return chunks;
    }

    // Returns the index of the first chunk of the warp's upper or lower tile.
    __device__ static u32 tile_start(u32 is_lower) { return (2 * warp() + is_lower) * ROW_CHUNKS; }

    // Loads the columns from `left` to `right` into `held`. As in `Bytes`, the loads can take in up to
    // 15 bytes on either side.
    __device__ void fetch(Chunks frame, u32 y, u32 left, u32 right, u32 is_lower,
                          uint4 (&held)[PER_LANE]) {
        // The offset in the frame of a plane's chunk is its offset in the tile plus the plane's shift.
        u32 shifts[3], ends[3];
        u32 row = 0, shift = 0, end = 0;
#pragma unroll
        for (u32 plane = 0; plane < 3; plane++) {
            const Component &component = params.components[plane];
            if (plane == 0 || (!IS_RGB && plane < params.planes)) {
                u32 group_shift = plane ? component.shift_x : params.group_shift;
                u32 group_bytes = plane ? component.step : params.group_bytes;
                row = frame.skew + component.offset + (y >> component.shift_y) * component.stride;
                u32 from = (row + (left >> group_shift) * group_bytes) & ~15;
                u32 to = (row + ((right >> group_shift) + 1) * group_bytes + 15) & ~15;
                shift = from - end;
                end += to - from;
            }
            shifts[plane] = shift;
            ends[plane] = end;
            origins[plane] = 16 * tile_start(is_lower) + row + component.byte - shift;
        }
#pragma unroll
        for (u32 i = 0; i < PER_LANE; i++) {
            u32 at = 16 * (i * WARP + lane());
            u32 offset = at + (at < ends[0] ? shifts[0] : at < ends[1] ? shifts[1] : shifts[2]);
            const u8 *base = frame.aligned;
            if (!IS_RGB && at >= ends[0]) {
                base += at < ends[1] ? frame.plane_shifts[0] : frame.plane_shifts[1];
            }
            const uint4 *chunk = reinterpret_cast<const uint4 *>(base + offset);
            held[i] = at < end ? __ldg(chunk) : make_uint4(0, 0, 0, 0);
        }
    }

    __device__ static void share(const uint4 (&held)[PER_LANE], u32 is_lower) {
#pragma unroll
        for (u32 i = 0; i < PER_LANE; i++) tiles()[tile_start(is_lower) + i * WARP + lane()] = held[i];
    }

    // Returns three values whose lowest bytes are the red, green and blue of column `x`.
    __device__ uint3 convert(u32 x) const {
        u32 samples[3];
#pragma unroll
        for (u32 i = 0; i < 3; i++) {
            // Chroma's two components are always laid out alike.
            const Component &component = params.components[IS_RGB ? 0 : min(i, 1)];
            u32 index = IS_RGB || i == 0 ? x : x >> component.shift_x;
            samples[i] = reinterpret_cast<const u8 *>(tiles())[origins[i] + index * component.step];
        }
        if (IS_RGB) return make_uint3(samples[0], samples[1], samples[2]);
        auto with_bias = [&](u32 i) { return __uint_as_float(BIAS_BITS | samples[i]); };
        return biased_rgb(params.colour, with_bias(0), with_bias(1), with_bias(2));
    }

    __device__ u32 word(u32 x) const { return word_of(convert(x)); }

    __device__ uint3 levels(u32 x) const {
        uint3 rgb = convert(x);
        return make_uint3(rgb.x & 0xff, rgb.y & 0xff, rgb.z & 0xff);
    }
};

template <class Row>
__device__ void resize_samples(const DirectParams &params, const Job &job) {
    u32 skew = (u64)job.input % 16;
    Chunks frame = {job.input - skew, skew, {job.plane_shifts[0], job.plane_shifts[1]}};
    // The kept rows have fixed places, wherever the frame's own planes are.
    if (params.kept_frame) frame = {params.kept_frame, skew, {KEPT_PLANE_GAP, 2 * KEPT_PLANE_GAP}};

    write_segments(params.stage, params.output, job, [&](const Segment &segment) {
        Tap row = params.taps.rows[segment.y];
        // The taps run backwards if the picture is mirrored.
        Tap first = params.taps.columns[segment.x];
        Tap last = params.taps.columns[segment.x + segment.count - 1];
        u32 left = min(first.first, last.first);
        u32 right = max(first.second(), last.second());

        // Both rows are fetched before either is shared, so that all the loads are in flight together.
        uint4 upper_chunks[Row::PER_LANE];
        Row upper = {params};
        upper.fetch(frame, row.first, left, right, false, upper_chunks);
        Row lower = upper;
        if (row.weight) {
            uint4 lower_chunks[Row::PER_LANE];
            lower.fetch(frame, row.first + 1, left, right, true, lower_chunks);
            Row::share(lower_chunks, true);
        }
        Row::share(upper_chunks, false);
        __syncwarp();
        fill_bilinear(segment, params.taps, row, upper, lower);
    });
}

extern "C" __global__ void __launch_bounds__(BLOCK, 4) tensor_direct_yuv(DirectParams params) {
    run_branch(params.stage, [&](const Job &job) { resize_samples<StagedRow<false>>(params, job); });
}

extern "C" __global__ void __launch_bounds__(BLOCK, 4) tensor_direct_rgb(DirectParams params) {
    run_branch(params.stage, [&](const Job &job) { resize_samples<StagedRow<true>>(params, job); });
}
