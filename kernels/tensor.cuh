// The bilinear filter of the tensors' kernels. It resizes the picture into the middle of a tensor.
// The host writes the padding around that, once for each slot.
#pragma once
#include "readers.cuh"
#include "tensor_output.cuh"

// The fractional bits of a tap's weight.
constexpr u32 WEIGHT_BITS = 11;

// The source of one output column or row: the first of the two adjacent pixels that it blends, and
// the weight of the second.
struct __align__(4) Tap {
    u16 first;
    u16 weight;

    // A tap on the last pixel has no weight, and no second pixel to read.
    __device__ u32 second() const { return first + (weight ? 1 : 0); }
};
ASSERT_SIZE(Tap, 4);
ASSERT_FIELD(Tap, first, 0, 2);
ASSERT_FIELD(Tap, weight, 2, 2);

struct Taps {
    const Tap *columns;
    const Tap *rows;
    u32 blends_columns;  // Zero if no column's tap has a weight, as when the width is divided by 3.
    u32 unused;          // Explicit padding.
};
ASSERT_SIZE(Taps, 24);
ASSERT_FIELD(Taps, columns, 0, 8);
ASSERT_FIELD(Taps, rows, 8, 8);
ASSERT_FIELD(Taps, blends_columns, 16, 4);
ASSERT_FIELD(Taps, unused, 20, 4);

// The argument of a bilinear kernel that reads words in device memory.
struct TensorParams {
    Stage stage;
    TensorOutput output;
    Taps taps;
    Reading reading;
};
ASSERT_SIZE(TensorParams, 160);
ASSERT_FIELD(TensorParams, stage, 0, 24);
ASSERT_FIELD(TensorParams, output, 24, 72);
ASSERT_FIELD(TensorParams, taps, 96, 24);
ASSERT_FIELD(TensorParams, reading, 120, 40);

// Blends the pixels at the upper left, upper right, lower left and lower right. The arithmetic is in
// integers, rounded to 8 bits, so that it matches the CPU backend.
__device__ inline u32 blend(const uint3 (&pixels)[4], u32 right_weight, u32 lower_weight) {
    constexpr u32 ONE = 1 << WEIGHT_BITS;
    u32 weights[4] = {(ONE - right_weight) * (ONE - lower_weight), right_weight * (ONE - lower_weight),
                      (ONE - right_weight) * lower_weight, right_weight * lower_weight};
    uint3 sum = make_uint3(ONE * ONE / 2, ONE * ONE / 2, ONE * ONE / 2);
#pragma unroll
    for (u32 i = 0; i < 4; i++) {
        sum.x += pixels[i].x * weights[i];
        sum.y += pixels[i].y * weights[i];
        sum.z += pixels[i].z * weights[i];
    }
    constexpr u32 SHIFT = 2 * WEIGHT_BITS;
    return word_of(make_uint3(sum.x >> SHIFT, sum.y >> SHIFT, sum.z >> SHIFT));
}

// Fills a segment from the two rows that `row` selects. Each row has `word(x)`, which returns a pixel
// as a word, and `levels(x)`, which returns its red, green and blue.
template <class Row>
__device__ void fill_bilinear(const Segment &segment, const Taps &taps, Tap row, const Row &upper,
                              const Row &lower) {
    if (!taps.blends_columns && !row.weight) {
        // All of a lane's pixels are read before any is stored, so that the loads overlap.
        u32 words[SEGMENT / WARP];
#pragma unroll
        for (u32 turn = 0; turn < SEGMENT / WARP; turn++) {
            u32 column = segment.x + min(turn * WARP + lane(), segment.count - 1);
            words[turn] = upper.word(taps.columns[column].first);
        }
#pragma unroll
        for (u32 turn = 0; turn < SEGMENT / WARP; turn++) {
            segment.pixels[turn * WARP + lane()] = words[turn];
        }
        return;
    }
#pragma unroll 1
    for (u32 index = lane(); index < segment.count; index += WARP) {
        Tap column = taps.columns[segment.x + index];
        uint3 pixels[4] = {upper.levels(column.first), upper.levels(column.second()),
                           lower.levels(column.first), lower.levels(column.second())};
        segment.pixels[index] = blend(pixels, column.weight, row.weight);
    }
}

// One row of a picture in device memory.
template <class Reader>
struct RowOfWords {
    const Reader &reader;
    u32 y;

    __device__ u32 word(u32 x) const { return reader.at(x, y); }
    __device__ uint3 levels(u32 x) const { return channels_of(word(x)); }
};

// Makes a tensor from words in device memory. `Reader` is one of the structs in readers.cuh.
template <class Reader>
__device__ void resize_words(const TensorParams &params, const Job &job) {
    Reader reader(params.reading, job);
    write_segments(params.stage, params.output, job, [&](const Segment &segment) {
        Tap row = params.taps.rows[segment.y];
        RowOfWords<Reader> upper = {reader, row.first};
        RowOfWords<Reader> lower = {reader, row.second()};
        fill_bilinear(segment, params.taps, row, upper, lower);
    });
}
