// Constants and helpers that the built-in stages share, in addition to those of steadyframe.cuh.
#pragma once
#include "offsets.cuh"
#include "steadyframe.cuh"

using namespace steadyframe::detail;

// The threads in a warp, and the warps in a block.
constexpr u32 WARP = 32;
constexpr u32 WARPS = BLOCK / WARP;
constexpr u32 ALL_LANES = 0xffffffff;
// The side, in pixels, of a cell of `corners` and of a tile of `stats`.
constexpr u32 CELL = 32;

// Each plane of the kept rows lies this much further from its offset than the one before. Rows are kept
// in whole chunks, so two planes that lie apart in the frame would otherwise overwrite each other's ends.
constexpr u32 KEPT_PLANE_GAP = 16;

__device__ inline u32 lane() { return threadIdx.x % WARP; }
__device__ inline u32 warp() { return threadIdx.x / WARP; }

// Warps share out a kernel's tasks: each starts at `first_warp_task` and steps by `warps_in_grid`.
__device__ inline u32 first_warp_task() { return blockIdx.x * WARPS + warp(); }
__device__ inline u32 warps_in_grid() { return gridDim.x * WARPS; }

// Turns a task's index into its column and row, where a row has `across` tasks. A division takes some
// twenty instructions, so this divides once, and then multiplies. `index * across` must be below 2^31.
struct TaskGrid {
    u32 across, reciprocal;

    __device__ explicit TaskGrid(u32 across) : across(across), reciprocal(0x80000000u / across + 1) {}
    __device__ u32 row(u32 index) const { return __umulhi(2 * index, reciprocal); }
    __device__ u32 column(u32 index) const { return index - row(index) * across; }
};

__device__ inline u32 byte_of(u32 word, u32 index) { return __byte_perm(word, 0, 0x4440 + index); }

// A small whole number plus BIAS is a float whose low bits are that number. Working with such
// floats saves the conversion to and from an integer.
constexpr float BIAS = 1 << 23;
constexpr u32 BIAS_BITS = 0x4b000000;

// Returns BIAS plus one byte of `word`, as a float.
__device__ inline float biased(u32 word, u32 index) {
    return __uint_as_float(__byte_perm(word, BIAS_BITS, 0x7440 + index));
}

// Returns a mask over the first `count` bytes of a word. `count` may lie outside 0..4.
__device__ inline u32 first_bytes(int count) {
    return count >= 4 ? ~0u : count <= 0 ? 0 : (1u << 8 * count) - 1;
}

// Returns the sum of `value` over the warp, in every lane.
template <class T>
__device__ inline T warp_sum(T value) {
    for (u32 step = WARP / 2; step; step /= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}
