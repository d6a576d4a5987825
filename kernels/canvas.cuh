// Where `unpack` puts its pixels: cropped and turned into the picture, and summed on the way.
#pragma once
#include "formats.cuh"

// The part of the frame that is read. The picture begins `skip` pixels into it.
struct Part {
    u32 width, height;
    u32 skip_x, skip_y;
    u32 is_turned;
    u32 red;  // Of Bayer: its column in each 2x2, and twice its row.
};

struct Canvas {
    const Geometry &geometry;
    const Part &part;
    u8 *picture;
    u32 sums[3];
    // Of the pixels of one run: red and blue side by side, and all three channels as they come.
    u32 red_blue, all;

    // Has `quad_of(turn)` convert the `width` pixels from (left, y) of the part on.
    template <class QuadOf>
    __device__ void put_run(u32 left, u32 y, u32 width, QuadOf quad_of) {
        y -= part.skip_y;
        if (y >= geometry.height) return;
        red_blue = all = 0;
        if (part.width == geometry.width && geometry.width % 4 == 0 && !part.is_turned) {
            u32 at = y * geometry.pitch + left + 4 * lane();
            u8 *luma = picture + at;
            u32 *rgb = reinterpret_cast<u32 *>(picture + geometry.rgb_offset) + at;
#pragma unroll
            for (u32 turn = 0; turn < TURNS; turn++) {
                u32 x = 4 * WARP * turn;
                if (x + 4 * lane() < width) put_whole(quad_of(turn), luma + x, rgb + x);
            }
        } else {
#pragma unroll 1
            for (u32 turn = 0, x = 4 * lane(); x < width; turn++, x += 4 * WARP) {
                put_anywhere(quad_of(turn), left + x - part.skip_x, y);
            }
        }
        sums[0] += red_blue & 0xffff;
        sums[1] += (all - red_blue) >> 8;
        sums[2] += red_blue >> 16;
    }

    __device__ void put_whole(const Quad &quad, u8 *luma, u32 *rgb) {
        *reinterpret_cast<u32 *>(luma) = quad.luma;
        *reinterpret_cast<uint4 *>(rgb) =
            make_uint4(quad.rgb[0], quad.rgb[1], quad.rgb[2], quad.rgb[3]);
#pragma unroll
        for (u32 pixel : quad.rgb) count(pixel);
    }

    // Drops the pixels that fall outside the picture.
    __device__ void put_anywhere(Quad quad, u32 x, u32 y) {
        if (part.is_turned) {
            x = geometry.width - 4 - x;
            y = geometry.height - 1 - y;
            quad = {{quad.rgb[3], quad.rgb[2], quad.rgb[1], quad.rgb[0]},
                    __byte_perm(quad.luma, 0, 0x0123)};
        }
        u32 at = y * geometry.pitch + x;
        u32 *rgb = reinterpret_cast<u32 *>(picture + geometry.rgb_offset);
        if (x % 4 == 0 && x <= geometry.width - 4) return put_whole(quad, picture + at, rgb + at);
#pragma unroll
        for (u32 i = 0; i < 4; i++) {
            if (x + i >= geometry.width) continue;
            picture[at + i] = byte_of(quad.luma, i);
            count(rgb[at + i] = quad.rgb[i]);
        }
    }

    __device__ void count(u32 pixel) {
        red_blue += pixel & 0xff00ff;
        all += pixel;
    }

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
