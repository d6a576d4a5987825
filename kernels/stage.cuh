// What our own stages share, beyond what every branch has.
#pragma once
#include "steadyframe.cuh"

using namespace steadyframe::detail;

constexpr u32 WARP = 32;
constexpr u32 WARPS = BLOCK / WARP;
constexpr u32 ALL_LANES = 0xffffffff;
// The side of a corner's cell, and of a tile of `stats`.
constexpr u32 CELL = 32;

__device__ inline u32 lane() { return threadIdx.x % WARP; }
__device__ inline u32 warp() { return threadIdx.x / WARP; }
__device__ inline u32 first_warp_task() { return blockIdx.x * WARPS + warp(); }
__device__ inline u32 warps_in_grid() { return gridDim.x * WARPS; }
__device__ inline u32 byte_of(u32 word, u32 index) { return __byte_perm(word, 0, 0x4440 + index); }

// A small whole number plus BIAS is a float whose low bits are that number, which saves a
// conversion.
constexpr float BIAS = 1 << 23;
constexpr u32 BIAS_BITS = 0x4b000000;
__device__ inline float biased(u32 word, u32 index) {
    return __uint_as_float(__byte_perm(word, BIAS_BITS, 0x7440 + index));
}

// A mask over the first `count` bytes of a word; `count` may lie outside 0..4.
__device__ inline u32 first_bytes(int count) {
    return count >= 4 ? ~0u : count <= 0 ? 0 : (1u << 8 * count) - 1;
}

template <class T>
__device__ inline T warp_sum(T value) {
    for (u32 step = WARP / 2; step; step /= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}
