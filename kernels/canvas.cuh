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

    // Takes the pixels from (x, y) of the part on, and drops those that fall outside the picture.
    __device__ void put(Quad quad, u32 x, u32 y) {
        x -= part.skip_x;
        y -= part.skip_y;
        if (y >= geometry.height) return;
        if (part.is_turned) {
            x = geometry.width - 4 - x;
            y = geometry.height - 1 - y;
            quad = {{quad.rgb[3], quad.rgb[2], quad.rgb[1], quad.rgb[0]},
                    __byte_perm(quad.luma, 0, 0x0123)};
        }
        u32 at = y * geometry.pitch + x;
        u32 *rgb = reinterpret_cast<u32 *>(picture + geometry.rgb_offset);
        if (x % 4 == 0 && x <= geometry.width - 4) {
            *reinterpret_cast<u32 *>(picture + at) = quad.luma;
            *reinterpret_cast<uint4 *>(rgb + at) =
                make_uint4(quad.rgb[0], quad.rgb[1], quad.rgb[2], quad.rgb[3]);
        } else {
#pragma unroll
            for (u32 i = 0; i < 4; i++) {
                if (x + i < geometry.width) {
                    picture[at + i] = byte_of(quad.luma, i);
                    rgb[at + i] = quad.rgb[i];
                } else {
                    quad.rgb[i] = 0;
                }
            }
        }
        add_to_sums(quad);
    }

    __device__ void add_to_sums(const Quad &quad) {
        u32 red_blue = 0, all = 0;
#pragma unroll
        for (u32 rgb : quad.rgb) {
            red_blue += rgb & 0xff00ff;
            all += rgb;
        }
        sums[0] += red_blue & 0xffff;
        sums[1] += (all - red_blue) >> 8;
        sums[2] += red_blue >> 16;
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
