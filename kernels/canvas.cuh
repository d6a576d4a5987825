// The output side of `unpack`. It writes converted pixels into the picture, applies the crop and the
// rotation by 180 degrees, and sums each colour channel for `stats`.
#pragma once
#include "formats.cuh"

// The part of the frame that `unpack` reads. The picture begins at (skip_x, skip_y) within it.
struct Part {
    u32 width, height;
    u32 skip_x, skip_y;
    u32 is_turned;  // Whether the picture is rotated by 180 degrees.
    u32 red;        // For Bayer: the position of red in each 2x2 square, as column + 2 * row.
};
ASSERT_SIZE(Part, 24);
ASSERT_FIELD(Part, width, 0, 4);
ASSERT_FIELD(Part, height, 4, 4);
ASSERT_FIELD(Part, skip_x, 8, 4);
ASSERT_FIELD(Part, skip_y, 12, 4);
ASSERT_FIELD(Part, is_turned, 16, 4);
ASSERT_FIELD(Part, red, 20, 4);

// One thread's writer of the picture.
struct Canvas {
    const Geometry &geometry;
    const Part &part;
    u8 *picture;
    // The sums of red, green and blue over all the pixels that this thread has written.
    u32 sums[3];
    // Two sums over the current run, from which all three channels' sums follow. The first holds
    // red and blue in its two halves. The second is the sum of whole pixel words.
    u32 red_blue_sum;
    u32 word_sum;

    // Writes the run of `width` pixels that starts at (left, y) of the part. `quad_of(turn)` returns
    // the four converted pixels that this lane writes in each turn.
    template <class QuadOf>
    __device__ void put_run(u32 left, u32 y, u32 width, QuadOf quad_of) {
        y -= part.skip_y;
        if (y >= geometry.height) return;
        red_blue_sum = 0;
        word_sum = 0;
        if (part.width == geometry.width && geometry.width % 4 == 0 && !part.is_turned) {
            u32 at = y * geometry.pitch + left + 4 * lane();
            u8 *luma = picture + at;
            u32 *rgb = reinterpret_cast<u32 *>(picture + geometry.rgb_offset) + at;
#pragma unroll
            for (u32 turn = 0; turn < TURNS; turn++) {
                u32 x = 4 * WARP * turn;
                if (x + 4 * lane() < width) put_aligned(quad_of(turn), luma + x, rgb + x);
            }
        } else {
#pragma unroll 1
            for (u32 turn = 0, x = 4 * lane(); x < width; turn++, x += 4 * WARP) {
                put_anywhere(quad_of(turn), left + x - part.skip_x, y);
            }
        }
        sums[0] += red_blue_sum & 0xffff;
        sums[1] += (word_sum - red_blue_sum) >> 8;
        sums[2] += red_blue_sum >> 16;
    }

    // Writes a quad that is aligned and lies wholly inside the picture, with one store per plane.
    __device__ void put_aligned(const Quad &quad, u8 *luma, u32 *rgb) {
        *reinterpret_cast<u32 *>(luma) = quad.luma;
        *reinterpret_cast<uint4 *>(rgb) =
            make_uint4(quad.rgb[0], quad.rgb[1], quad.rgb[2], quad.rgb[3]);
#pragma unroll
        for (u32 pixel : quad.rgb) add_to_sums(pixel);
    }

    // Writes a quad at any position, and drops the pixels that fall outside the picture.
    __device__ void put_anywhere(Quad quad, u32 x, u32 y) {
        if (part.is_turned) {
            x = geometry.width - 4 - x;
            y = geometry.height - 1 - y;
            quad = {{quad.rgb[3], quad.rgb[2], quad.rgb[1], quad.rgb[0]},
                    __byte_perm(quad.luma, 0, 0x0123)};
        }
        u32 at = y * geometry.pitch + x;
        u32 *rgb = reinterpret_cast<u32 *>(picture + geometry.rgb_offset);
        if (x % 4 == 0 && x <= geometry.width - 4) return put_aligned(quad, picture + at, rgb + at);
#pragma unroll
        for (u32 i = 0; i < 4; i++) {
            if (x + i >= geometry.width) continue;
            picture[at + i] = byte_of(quad.luma, i);
            u32 pixel = quad.rgb[i];
            rgb[at + i] = pixel;
            add_to_sums(pixel);
        }
    }

    __device__ void add_to_sums(u32 pixel) {
        red_blue_sum += pixel & 0xff00ff;
        word_sum += pixel;
    }

    // Adds the channel sums of the whole block to `totals`. Every thread of the block must call it.
    __device__ void add_block_to(u64 *totals) const {
        __shared__ u64 of_warp[WARPS][3];
#pragma unroll
        for (u32 channel = 0; channel < 3; channel++) {
            u64 sum = warp_sum<u64>(sums[channel]);
            if (lane() == 0) of_warp[warp()][channel] = sum;
        }
        __syncthreads();
        if (threadIdx.x < 3) {
            u64 sum = 0;
            for (u32 i = 0; i < WARPS; i++) sum += of_warp[i][threadIdx.x];
            atomicAdd(totals + threadIdx.x, sum);
        }
    }
};
