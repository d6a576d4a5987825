// The output side of a tensor's kernel. A warp gathers the pixels of one *segment*, which is part of
// a row of the tensor, in shared memory. It then converts them to elements, and writes them with wide
// stores. Narrow stores to mapped memory would each cost a whole bus transaction.
#pragma once
#include "colour.cuh"

// The most pixels in a segment.
constexpr u32 SEGMENT = 128;

// The shape of a tensor, and its elements.
struct TensorOutput {
    u32 width, height;                         // The size of the whole tensor.
    u32 left, top, inner_width, inner_height;  // The rectangle that the picture fills.
    u32 element_bytes;                         // 1 for u8, 2 for f16 and 4 for f32.
    u32 channels;                              // 1 for grey, and otherwise 3.
    u32 is_interleaved, is_bgr, on_device;
    u32 segment;              // The pixels in each segment, except at the end of a row.
    float scale[3], bias[3];  // In the order of the tensor's channels.
};
ASSERT_SIZE(TensorOutput, 72);
ASSERT_FIELD(TensorOutput, width, 0, 4);
ASSERT_FIELD(TensorOutput, height, 4, 4);
ASSERT_FIELD(TensorOutput, left, 8, 4);
ASSERT_FIELD(TensorOutput, top, 12, 4);
ASSERT_FIELD(TensorOutput, inner_width, 16, 4);
ASSERT_FIELD(TensorOutput, inner_height, 20, 4);
ASSERT_FIELD(TensorOutput, element_bytes, 24, 4);
ASSERT_FIELD(TensorOutput, channels, 28, 4);
ASSERT_FIELD(TensorOutput, is_interleaved, 32, 4);
ASSERT_FIELD(TensorOutput, is_bgr, 36, 4);
ASSERT_FIELD(TensorOutput, on_device, 40, 4);
ASSERT_FIELD(TensorOutput, segment, 44, 4);
ASSERT_FIELD(TensorOutput, scale, 48, 12);
ASSERT_FIELD(TensorOutput, bias, 60, 12);

// How one channel's elements are made from a pixel's word.
struct Channel {
    u32 byte;  // The byte of the word that holds the channel's level.
    float scale, bias;

    // A fused multiply-add would round differently from the CPU backend.
    __device__ float value_in(u32 word) const {
        return __fadd_rn(__fmul_rn(biased(word, byte) - BIAS, scale), bias);
    }

    __device__ void convert(u32 word, u8 &level) const { level = byte_of(word, byte); }
    __device__ void convert(u32 word, float &value) const { value = value_in(word); }
    __device__ void convert(u32 word, u16 &half) const {
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value_in(word)));
    }
};

// Four adjacent elements, which are written with one store.
template <class Element>
struct __align__(4 * sizeof(Element)) Four {
    Element elements[4];
};

// Returns a pixel's word, from three values whose lowest bytes are its red, green and blue. The
// word's fourth byte is arbitrary.
__device__ inline u32 word_of(uint3 rgb) {
    return __byte_perm(__byte_perm(rgb.x, rgb.y, 0x0040), rgb.z, 0x0410);
}

// One warp's writer of one segment.
struct Segment {
    const TensorOutput &output;
    // A word for each pixel, with red in its lowest byte. All SEGMENT of them may be set.
    u32 *pixels;
    // The segment's position in the rectangle that the picture fills, and its number of pixels.
    u32 x, y, count;

    __device__ Segment(const TensorOutput &output, u32 x, u32 y) : output(output), x(x), y(y) {
        __shared__ uint4 words[WARPS][SEGMENT / 4];
        pixels = reinterpret_cast<u32 *>(words[warp()]);
        count = min(output.segment, output.inner_width - x);
    }

    __device__ Channel channel(u32 index) const {
        // An argument that is indexed by a variable would be copied to local memory.
        auto pick = [&](const float(&values)[3]) {
            return index == 0 ? values[0] : index == 1 ? values[1] : values[2];
        };
        return {output.is_bgr ? 2 - index : index, pick(output.scale), pick(output.bias)};
    }

    // Replaces each pixel's word by its luma.
    __device__ void make_grey() const {
#pragma unroll 1
        for (u32 index = lane(); index < count; index += WARP) {
            pixels[index] = weighted_luma(channels_of(pixels[index])) >> 16;
        }
        __syncwarp();
    }

    // Writes planes in which the segment starts and ends at a multiple of four elements. This is the
    // usual case, and takes half the instructions of `write_run`.
    template <class Element>
    __device__ void write_aligned_planes(Element *tensor, u32 first_pixel) const {
        if (4 * lane() >= count) return;
        uint4 four = reinterpret_cast<const uint4 *>(pixels)[lane()];
        u32 words[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
        for (u32 plane = 0; plane < 3; plane++) {
            Four<Element> converted;
#pragma unroll
            for (u32 i = 0; i < 4; i++) channel(plane).convert(words[i], converted.elements[i]);
            u32 index = plane * output.width * output.height + first_pixel + 4 * lane();
            *reinterpret_cast<Four<Element> *>(tensor + index) = converted;
        }
    }

    // Writes the adjacent elements from index `start` on: CHANNELS for each pixel, which are the
    // tensor's channels from `first_channel` on. Only the ends of the run take narrow stores.
    template <u32 CHANNELS, class Element>
    __device__ void write_run(Element *tensor, u32 start, u32 first_channel) const {
        int length = CHANNELS * count;
#pragma unroll 1
        for (int at = 4 * lane() - start % 4; at < length; at += 4 * WARP) {
            Four<Element> converted;
#pragma unroll
            for (int i = 0; i < 4; i++) {
                u32 element = min((u32)(at + i), length - 1);
                u32 word = pixels[element / CHANNELS];
                channel(first_channel + element % CHANNELS).convert(word, converted.elements[i]);
            }
            Element *to = tensor + start + at;
            if (at >= 0 && at + 4 <= length) {
                *reinterpret_cast<Four<Element> *>(to) = converted;
                continue;
            }
#pragma unroll
            for (int i = 0; i < 4; i++) {
                if (at + i >= 0 && at + i < length) to[i] = converted.elements[i];
            }
        }
    }

    template <class Element>
    __device__ void write_as(Element *tensor) const {
        u32 first_pixel = (output.top + y) * output.width + output.left + x;
        if (output.is_interleaved) return write_run<3>(tensor, 3 * first_pixel, 0);
        if (output.channels == 3 && (output.width | first_pixel | count) % 4 == 0) {
            return write_aligned_planes(tensor, first_pixel);
        }
#pragma unroll 1
        for (u32 plane = 0; plane < output.channels; plane++) {
            write_run<1>(tensor, plane * output.width * output.height + first_pixel, plane);
        }
    }

    // Writes the segment into the tensor. Every lane of the warp must call it.
    __device__ void write(u8 *tensor) const {
        __syncwarp();
        if (output.channels == 1) make_grey();
        if (output.element_bytes == 2) write_as(reinterpret_cast<u16 *>(tensor));
        else if (output.element_bytes == 4) write_as(reinterpret_cast<float *>(tensor));
        else write_as(tensor);
        __syncwarp();
    }
};

// Shares a tensor's segments among the warps. `fill(segment)` must set each of a segment's pixels.
template <class Fill>
__device__ void write_segments(const Stage &stage, const TensorOutput &output, const Job &job,
                               Fill fill) {
    u8 *tensor = (output.on_device ? job.picture : job.results) + stage.result_offset;
    TaskGrid grid((output.inner_width + output.segment - 1) / output.segment);
    u32 tasks = grid.across * output.inner_height;
    for (u32 task = first_warp_task(); task < tasks; task += warps_in_grid()) {
        Segment segment(output, grid.column(task) * output.segment, grid.row(task));
        fill(segment);
        segment.write(tensor);
    }
}
