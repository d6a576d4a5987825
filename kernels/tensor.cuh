// The `tensor` branch, which makes a network's input. It resizes the picture bilinearly into the
// middle of an NCHW tensor. The host writes the letterbox's padding around it, once for each slot.
#pragma once
#include "stage.cuh"

// The fractional bits of a tap's weight.
constexpr u32 WEIGHT_BITS = 11;

// The source of one output column or row: the first of the two adjacent pixels that it blends, and
// the weight of the second.
struct __align__(4) Tap {
    u16 first;
    u16 weight;
};
ASSERT_SIZE(Tap, 4);
ASSERT_FIELD(Tap, first, 0, 2);
ASSERT_FIELD(Tap, weight, 2, 2);

struct TensorParams {
    Stage stage;
    Geometry geometry;
    const Tap *taps;  // `inner_width` columns, then `inner_height` rows.
    u32 width, height;                         // The size of the whole tensor.
    u32 left, top, inner_width, inner_height;  // The rectangle that the picture fills.
    u32 is_f32, on_device;
    float scale[3], bias[3];
};
ASSERT_SIZE(TensorParams, 104);
ASSERT_FIELD(TensorParams, stage, 0, 24);
ASSERT_FIELD(TensorParams, geometry, 24, 16);
ASSERT_FIELD(TensorParams, taps, 40, 8);
ASSERT_FIELD(TensorParams, width, 48, 4);
ASSERT_FIELD(TensorParams, height, 52, 4);
ASSERT_FIELD(TensorParams, left, 56, 4);
ASSERT_FIELD(TensorParams, top, 60, 4);
ASSERT_FIELD(TensorParams, inner_width, 64, 4);
ASSERT_FIELD(TensorParams, inner_height, 68, 4);
ASSERT_FIELD(TensorParams, is_f32, 72, 4);
ASSERT_FIELD(TensorParams, on_device, 76, 4);
ASSERT_FIELD(TensorParams, scale, 80, 12);
ASSERT_FIELD(TensorParams, bias, 92, 12);

// The level of the letterbox's padding.
constexpr float PADDING = 114;
// A warp takes this many rows of its columns at a time.
constexpr u32 ROWS = 4;

// Blends four pixels into one level for each channel. `upper` and `lower` are the offsets of two
// rows. The arithmetic is in integers, rounded to 8 bits, so that it matches the CPU backend.
__device__ inline void blend(const u32 *rgb, u32 upper, u32 lower, Tap column, u32 row_weight,
                             float (&levels)[3]) {
    constexpr u32 ONE = 1 << WEIGHT_BITS;
    // A tap on the last column has no weight, and no second pixel to read.
    u32 left = column.first;
    u32 right = left + (column.weight ? 1 : 0);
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

// Resizes the picture into the tensor. Each thread writes a group of COUNT adjacent elements in each
// plane. With pairs of f16, a warp's store fills a whole 128-byte line, but the pairs are aligned
// only if the tensor's width is even.
template <class Element, u32 COUNT>
__device__ void resize_into(const TensorParams &params, const u32 *rgb, u8 *tensor) {
    struct __align__(sizeof(Element) * COUNT) Group {
        Element elements[COUNT];
    };
    u32 first_group = params.left / COUNT;
    u32 groups = (params.left + params.inner_width + COUNT - 1) / COUNT - first_group;
    u32 tasks_across = (groups + WARP - 1) / WARP;
    u32 tasks = tasks_across * ((params.inner_height + ROWS - 1) / ROWS);
    u32 row_groups = params.width / COUNT;
    u32 plane_groups = row_groups * params.height;

    for (u32 task = first_warp_task(); task < tasks; task += warps_in_grid()) {
        u32 group = task % tasks_across * WARP + lane();
        u32 top = task / tasks_across * ROWS;
        if (group >= groups) continue;
        u32 x = (first_group + group) * COUNT - params.left;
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
            u32 at = (params.top + y) * row_groups + first_group + group;
#pragma unroll
            for (u32 channel = 0; channel < 3; channel++) {
                Group written;
#pragma unroll
                for (u32 k = 0; k < COUNT; k++) {
                    float level = x + k < params.inner_width ? levels[k][channel] : PADDING;
                    // A fused multiply-add would round differently from the CPU backend.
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
