// The output side of the first stage. It writes converted pixels into the planes that the plan asks
// for, applies the crop and the mirroring, and sums each colour channel for `stats`.
#pragma once
#include "formats.cuh"

// The part of the frame that `unpack` reads. The picture begins at (skip_x, skip_y) within it.
struct Part {
    u32 width, height;
    u32 skip_x, skip_y;
    u32 mirrors_x, mirrors_y;  // Both together rotate the picture by 180 degrees.
    u32 red;                   // For Bayer: the position of red in each 2x2 square, as column + 2 * row.
};
ASSERT_SIZE(Part, 28);
ASSERT_FIELD(Part, width, 0, 4);
ASSERT_FIELD(Part, height, 4, 4);
ASSERT_FIELD(Part, skip_x, 8, 4);
ASSERT_FIELD(Part, skip_y, 12, 4);
ASSERT_FIELD(Part, mirrors_x, 16, 4);
ASSERT_FIELD(Part, mirrors_y, 20, 4);
ASSERT_FIELD(Part, red, 24, 4);

// The planes that a kernel of the first stage writes.
struct Targets {
    // Unless this is null, the RGB goes here instead of into the slot, with luma as its fourth byte.
    u32 *intermediate;
    u32 writes_luma;
    // Zero if the RGB is never written. Otherwise it is written for each job whose ticket has any of
    // these bits, which with all of them set is every job.
    u32 rgb_tickets;
};
ASSERT_SIZE(Targets, 16);
ASSERT_FIELD(Targets, intermediate, 0, 8);
ASSERT_FIELD(Targets, writes_luma, 8, 4);
ASSERT_FIELD(Targets, rgb_tickets, 12, 4);

// One thread's writer of the picture.
struct Canvas {
    const Geometry &geometry;
    const Part &part;
    const Targets &targets;
    u8 *luma_plane;
    u32 *rgb_plane;  // Null if this job writes no RGB.
    // The sums of red, green and blue over all the pixels that this thread has written.
    u32 sums[3];
    // Two sums over the current run, from which all three channels' sums follow. The first holds
    // red and blue in its two halves. The second is the sum of whole pixel words.
    u32 red_blue_sum;
    u32 word_sum;

    __device__ static Canvas on(const Geometry &geometry, const Part &part, const Targets &targets,
                                const Job &job) {
        u32 *in_slot = reinterpret_cast<u32 *>(job.picture + geometry.rgb_offset);
        u32 *rgb = targets.intermediate ? targets.intermediate : in_slot;
        return {geometry, part, targets, job.picture, job.ticket & targets.rgb_tickets ? rgb : nullptr};
    }

    __device__ bool has_planes() const { return targets.writes_luma || targets.rgb_tickets; }

    // Writes the run of `width` pixels that starts at (left, y) of the part. `quad_of(turn)` returns
    // the four converted pixels that this lane writes in each turn.
    template <class QuadOf>
    __device__ void put_run(u32 left, u32 y, u32 width, QuadOf quad_of) {
        y -= part.skip_y;
        if (y >= geometry.height) return;
        if (part.mirrors_y) y = geometry.height - 1 - y;
        if (part.width == geometry.width && geometry.width % 4 == 0 && !part.mirrors_x) {
            u32 at = y * geometry.pitch + left + 4 * lane();
            u8 *luma = luma_plane + at;
            u32 *rgb = rgb_plane + at;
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
        end_run();
    }

    // Returns pixel `i` of a quad as a word of the RGB plane.
    __device__ u32 word_of(const Quad &quad, u32 i) const {
        return __byte_perm(quad.rgb[i], quad.luma, targets.intermediate ? 0x4210 + 0x1000 * i : 0x3210);
    }

    // Writes a quad that is aligned and lies wholly inside the picture, with one store per plane.
    __device__ void put_aligned(const Quad &quad, u8 *luma, u32 *rgb) {
        if (targets.writes_luma) *reinterpret_cast<u32 *>(luma) = quad.luma;
        if (rgb_plane) {
            *reinterpret_cast<uint4 *>(rgb) =
                make_uint4(word_of(quad, 0), word_of(quad, 1), word_of(quad, 2), word_of(quad, 3));
        }
#pragma unroll
        for (u32 pixel : quad.rgb) add_to_sums(pixel);
    }

    // Writes a quad at any column, and drops the pixels that fall outside the picture.
    __device__ void put_anywhere(Quad quad, u32 x, u32 y) {
        if (part.mirrors_x) {
            x = geometry.width - 4 - x;
            quad = {{quad.rgb[3], quad.rgb[2], quad.rgb[1], quad.rgb[0]},
                    __byte_perm(quad.luma, 0, 0x0123)};
        }
        u32 at = y * geometry.pitch + x;
        if (x % 4 == 0 && x <= geometry.width - 4) {
            return put_aligned(quad, luma_plane + at, rgb_plane + at);
        }
#pragma unroll
        for (u32 i = 0; i < 4; i++) {
            if (x + i >= geometry.width) continue;
            if (targets.writes_luma) luma_plane[at + i] = byte_of(quad.luma, i);
            if (rgb_plane) rgb_plane[at + i] = word_of(quad, i);
            add_to_sums(quad.rgb[i]);
        }
    }

    __device__ void add_to_sums(u32 pixel) {
        red_blue_sum += pixel & 0xff00ff;
        word_sum += pixel;
    }

    // Moves the run's sums into `sums`. They would overflow after 256 pixels.
    __device__ void end_run() {
        sums[0] += red_blue_sum & 0xffff;
        sums[1] += (word_sum - red_blue_sum) >> 8;
        sums[2] += red_blue_sum >> 16;
        red_blue_sum = 0;
        word_sum = 0;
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
