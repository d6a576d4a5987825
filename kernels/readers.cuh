// Reads single pixels of the picture from words in device memory. The words are either the slot's
// RGB plane, or the intermediate picture, which is not yet rotated or undistorted.
#pragma once
#include "stage.cuh"

// The fractional bits of a position in a lens map.
constexpr u32 LENS_BITS = 5;
// The offset in a lens map of a pixel that the sensor does not see.
constexpr u32 OUTSIDE = 0xffffffff;

struct Reading {
    const u32 *words;  // Null means the picture block of the job's slot.
    // The two tables of `LensMap` in src/image/, or null without a lens.
    const u32 *origins;
    const u32 *offsets;
    u32 map_pitch;
    // Without a lens, pixel (x, y) is word `origin + x * step_x + y * step_y`. With one, `step_y` is
    // the pitch of the words. The sum wraps, so a step can be negative.
    u32 origin, step_x, step_y;
};
ASSERT_SIZE(Reading, 40);
ASSERT_FIELD(Reading, words, 0, 8);
ASSERT_FIELD(Reading, origins, 8, 8);
ASSERT_FIELD(Reading, offsets, 16, 8);
ASSERT_FIELD(Reading, map_pitch, 24, 4);
ASSERT_FIELD(Reading, origin, 28, 4);
ASSERT_FIELD(Reading, step_x, 32, 4);
ASSERT_FIELD(Reading, step_y, 36, 4);

// Reads a picture that is at most rotated and mirrored.
struct StridedReader {
    const Reading &reading;
    const u32 *words;

    __device__ StridedReader(const Reading &reading, const Job &job)
        : reading(reading),
          words(reading.words ? reading.words : reinterpret_cast<const u32 *>(job.picture)) {}

    __device__ u32 at(u32 x, u32 y) const {
        return __ldg(words + (reading.origin + x * reading.step_x + y * reading.step_y));
    }

    // Returns the four pixels from (x, y) on. Those past the right edge are arbitrary.
    __device__ uint4 four_at(u32 x, u32 y, u32 width) const {
        u32 last = width - 1;
        return make_uint4(at(x, y), at(min(x + 1, last), y), at(min(x + 2, last), y),
                          at(min(x + 3, last), y));
    }
};

// Reads a picture through a lens map.
struct LensReader {
    const Reading &reading;

    __device__ LensReader(const Reading &reading, const Job &) : reading(reading) {}

    __device__ u32 origin_of(u32 x, u32 y) const {
        return __ldg(reading.origins + (y / CELL * (reading.map_pitch / CELL) + x / CELL));
    }

    // Blends the four words around a position. The first words of the intermediate picture are its
    // black border, which stands in for whatever the sensor does not see.
    __device__ u32 sample(u32 origin, u32 offset) const {
        constexpr u32 ONE = 1 << LENS_BITS;
        u32 x = offset & 0xffff;
        u32 y = offset >> 16;
        u32 index = origin + (y >> LENS_BITS) * reading.step_y + (x >> LENS_BITS);
        const u32 *upper = reading.words + (offset == OUTSIDE ? 0 : index);
        const u32 *lower = upper + reading.step_y;
        u32 words[4] = {__ldg(upper), __ldg(upper + 1), __ldg(lower), __ldg(lower + 1)};

        u32 right_weight = x % ONE;
        // The vertical weights are scaled so that each channel's level is byte 2 of its sum.
        u32 lower_weight = y % ONE << (16 - 2 * LENS_BITS);
        u32 upper_weight = (ONE << (16 - 2 * LENS_BITS)) - lower_weight;
        u32 sums[4];
#pragma unroll
        for (u32 first = 0; first < 2; first++) {
            // One multiplication blends channels `first` and `first + 2`, in the halves of a word.
            auto across = [&](u32 left, u32 right) {
                u32 selector = first ? 0x4341 : 0x4240;
                return __byte_perm(left, 0, selector) * (ONE - right_weight) +
                       __byte_perm(right, 0, selector) * right_weight;
            };
            u32 above = across(words[0], words[1]);
            u32 below = across(words[2], words[3]);
            sums[first] = (above & 0xffff) * upper_weight + (below & 0xffff) * lower_weight + 0x8000;
            sums[first + 2] = (above >> 16) * upper_weight + (below >> 16) * lower_weight + 0x8000;
        }
        return __byte_perm(__byte_perm(sums[0], sums[1], 0x62), __byte_perm(sums[2], sums[3], 0x62),
                           0x5410);
    }

    __device__ u32 at(u32 x, u32 y) const {
        return sample(origin_of(x, y), __ldg(reading.offsets + (y * reading.map_pitch + x)));
    }

    // As for `StridedReader`. `x` must be a multiple of four.
    __device__ uint4 four_at(u32 x, u32 y, u32) const {
        u32 origin = origin_of(x, y);
        uint4 offsets =
            __ldg(reinterpret_cast<const uint4 *>(reading.offsets + (y * reading.map_pitch + x)));
        return make_uint4(sample(origin, offsets.x), sample(origin, offsets.y),
                          sample(origin, offsets.z), sample(origin, offsets.w));
    }
};
