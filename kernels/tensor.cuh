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

constexpr float PADDING = 114;
// A warp takes this many rows of its columns at a time.
constexpr u32 ROWS = 4;

// Integer arithmetic, rounded to 8 bits, so that the CPU backend gets the very same values.
__device__ inline void blend(const u32 *rgb, u32 upper, u32 lower, Tap column, u32 row_weight,
                             float (&levels)[3]) {
    constexpr u32 ONE = 1 << WEIGHT_BITS;
    // A tap on the last column has no weight, and no second pixel to read.
    u32 left = column.first, right = left + (column.weight ? 1 : 0);
    u32 pixels[4] = {__ldg(rgb + (upper + left)), __ldg(rgb + (upper + right)),
                     __ldg(rgb + (lower + left)), __ldg(rgb + (lower + right))};
    u32 weights[4] = {(ONE - column.weight) * (ONE - row_weight),
                      column.weight * (ONE - row_weight), (ONE - column.weight) * row_weight,
                      column.weight * row_weight};
#pragma unroll
    for (u32 channel = 0; channel < 3; channel++) {
        u32 sum = ONE * ONE / 2;
#pragma unroll
        for (u32 i = 0; i < 4; i++) sum += byte_of(pixels[i], channel) * weights[i];
        levels[channel] = __uint_as_float(BIAS_BITS + (sum >> 2 * WEIGHT_BITS)) - BIAS;
    }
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
    u32 groups = (params.left + params.inner_width + COUNT - 1) / COUNT - first;
    u32 across = (groups + WARP - 1) / WARP,
        tasks = across * ((params.inner_height + ROWS - 1) / ROWS);
    u32 row_groups = params.width / COUNT, plane_groups = row_groups * params.height;

    for (u32 task = first_warp_task(); task < tasks; task += warps_in_grid()) {
        u32 group = task % across * WARP + lane(), top = task / across * ROWS;
        if (group >= groups) continue;
        u32 x = (first + group) * COUNT - params.left;
        Tap columns[COUNT];
#pragma unroll
        for (u32 k = 0; k < COUNT; k++)
            columns[k] = params.taps[min(x + k, params.inner_width - 1)];
#pragma unroll 2
        for (u32 y = top; y < min(top + ROWS, params.inner_height); y++) {
            Tap row = params.taps[params.inner_width + y];
            u32 upper = row.first * params.geometry.pitch;
            u32 lower = upper + (row.weight ? params.geometry.pitch : 0);
            float levels[COUNT][3];
#pragma unroll
            for (u32 k = 0; k < COUNT; k++)
                blend(rgb, upper, lower, columns[k], row.weight, levels[k]);
            u32 at = (params.top + y) * row_groups + first + group;
#pragma unroll
            for (u32 channel = 0; channel < 3; channel++) {
                Group written;
#pragma unroll
                for (u32 k = 0; k < COUNT; k++) {
                    float level = x + k < params.inner_width ? levels[k][channel] : PADDING;
                    // Not fused, to round as the CPU backend does.
                    float scaled = __fmul_rn(level, params.scale[channel]);
                    convert(__fadd_rn(scaled, params.bias[channel]), written.elements[k]);
                }
                reinterpret_cast<Group *>(tensor)[channel * plane_groups + at] = written;
            }
        }
    }
}

__device__ inline void write_tensor(const TensorParams &params, const Job &job) {
    const u32 *rgb = reinterpret_cast<const u32 *>(job.picture + params.geometry.rgb_offset);
    u8 *tensor = (params.on_device ? job.picture : job.results) + params.stage.result_offset;
    if (params.is_f32) resize_into<float, 1>(params, rgb, tensor);
    else if (params.width % 2) resize_into<u16, 1>(params, rgb, tensor);
    else resize_into<u16, 2>(params, rgb, tensor);
}
