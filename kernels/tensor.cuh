// A network's input: the picture, resized into the middle of an NCHW tensor.
// The host has written the letterbox's padding, once for each slot.
#pragma once
#include "stage.cuh"

// One output column or row: the first of the two pixels it blends, and the second's weight.
constexpr u32 WEIGHT_BITS = 11;
struct __align__(4) Tap {
    u16 first;
    u16 weight;
};

struct TensorParams {
    Stage stage;
    Geometry geometry;
    const Tap *taps;  // `inner_width` columns, then `inner_height` rows.
    u32 width, height;
    u32 left, top, inner_width, inner_height;
    u32 is_f32, on_device;
    float scale[3], bias[3];
};

constexpr u32 PADDING_RGB = 0x727272;

// Integer arithmetic, rounded to 8 bits, so that the CPU backend gets the very same values.
__device__ inline u32 blend(const u32 *rgb, const Geometry &geometry, Tap column, Tap row) {
    constexpr u32 ONE = 1 << WEIGHT_BITS;
    // A tap on the last column or row has no weight, and no second pixel to read.
    const u32 *upper = rgb + row.first * geometry.pitch + column.first;
    const u32 *lower = upper + (row.weight ? geometry.pitch : 0);
    u32 right = column.weight ? 1 : 0;
    u32 a = __ldg(upper), b = __ldg(upper + right), c = __ldg(lower), d = __ldg(lower + right);
    u32 blended = 0;
#pragma unroll
    for (u32 i = 0; i < 3; i++) {
        u32 above = byte_of(a, i) * (ONE - column.weight) + byte_of(b, i) * column.weight;
        u32 below = byte_of(c, i) * (ONE - column.weight) + byte_of(d, i) * column.weight;
        u32 sum = above * (ONE - row.weight) + below * row.weight + ONE * ONE / 2;
        blended |= sum >> 2 * WEIGHT_BITS << 8 * i;
    }
    return blended;
}

__device__ inline void convert(float value, float &element) { element = value; }
__device__ inline void convert(float value, u16 &half) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
}

// A thread writes COUNT adjacent elements of each plane. Pairs make a warp's store of halves a
// whole 128-byte line, but only rows of even width keep them aligned.
template <class Element, u32 COUNT>
__device__ void resize_into(const TensorParams &params, const u32 *rgb, u8 *tensor) {
    struct __align__(sizeof(Element) * COUNT) Group {
        Element elements[COUNT];
    };
    u32 first = params.left / COUNT;
    u32 across = (params.left + params.inner_width + COUNT - 1) / COUNT - first;
    u32 groups = across * params.inner_height;

    for (u32 i = blockIdx.x * BLOCK + threadIdx.x; i < groups; i += gridDim.x * BLOCK) {
        u32 x = (first + i % across) * COUNT, y = i / across;
        Tap row = params.taps[params.inner_width + y];
        u32 pixels[COUNT];
#pragma unroll
        for (u32 k = 0; k < COUNT; k++) {
            u32 column = x + k - params.left;
            pixels[k] = column < params.inner_width
                            ? blend(rgb, params.geometry, params.taps[column], row)
                            : PADDING_RGB;
        }
#pragma unroll
        for (u32 channel = 0; channel < 3; channel++) {
            Group group;
#pragma unroll
            for (u32 k = 0; k < COUNT; k++) {
                // Not fused, to round as the CPU backend does.
                float scaled = __fmul_rn(byte_of(pixels[k], channel), params.scale[channel]);
                convert(__fadd_rn(scaled, params.bias[channel]), group.elements[k]);
            }
            u32 at = (channel * params.height + params.top + y) * params.width + x;
            reinterpret_cast<Group *>(tensor)[at / COUNT] = group;
        }
    }
}

__device__ inline void write_tensor(const TensorParams &params, const Job &job, u64 started_at) {
    const u32 *rgb = reinterpret_cast<const u32 *>(job.picture + params.geometry.rgb_offset);
    u8 *tensor = (params.on_device ? job.picture : job.results) + params.stage.result_offset;
    if (params.is_f32) resize_into<float, 1>(params, rgb, tensor);
    else if (params.width % 2) resize_into<u16, 1>(params, rgb, tensor);
    else resize_into<u16, 2>(params, rgb, tensor);
    if (is_last_block(params.stage, Wrote::HostMemory)) signal_done(params.stage, job, started_at);
}
