// The conversions of one pixel between YUV, RGB and luma.
#pragma once
#include "stage.cuh"

// The coefficients from YUV to RGB. They are the CPU backend's fixed-point coefficients, scaled by
// powers of two for `biased_rgb`.
struct Colour {
    float black, luma_gain, red_v, green_u, green_v, blue_u;
};
ASSERT_SIZE(Colour, 24);
ASSERT_FIELD(Colour, black, 0, 4);
ASSERT_FIELD(Colour, luma_gain, 4, 4);
ASSERT_FIELD(Colour, red_v, 8, 4);
ASSERT_FIELD(Colour, green_u, 12, 4);
ASSERT_FIELD(Colour, green_v, 16, 4);
ASSERT_FIELD(Colour, blue_u, 20, 4);

// Converts a pixel from YUV to RGB. Each sample comes with BIAS added, and each level is returned
// as the bits of such a float, so its lowest byte is the level.
//
// This is the CPU backend's integer arithmetic, done in floats that hold every value exactly. A
// float multiply-add clamps at no extra cost, and runs at least twice as fast as integer arithmetic.
__device__ inline uint3 biased_rgb(const Colour &colour, float biased_y, float biased_u,
                                   float biased_v) {
    // The scale is just under 256, so that a value clamped to 1 becomes level 255.
    constexpr float ALMOST_256 = 256.0f - 1.0f / (1 << 15);
    // Adding half a level (4096 units) rounds. The extra half unit makes up for the smaller scale.
    constexpr float HALF = 4096.5f / (1 << 21);
    float u = biased_u - (BIAS + 128);
    float v = biased_v - (BIAS + 128);
    float y = __saturatef(fmaf(biased_y, 1.0f / 256, colour.black));
    auto level = [&](float chroma) {
        float share = __saturatef(fmaf(y, colour.luma_gain, chroma));
        return __float_as_uint(__fmaf_rz(share, ALMOST_256, BIAS));
    };
    u32 red = level(fmaf(colour.red_v, v, HALF));
    u32 green = level(fmaf(colour.green_u, u, fmaf(colour.green_v, v, HALF)));
    u32 blue = level(fmaf(colour.blue_u, u, HALF));
    return make_uint3(red, green, blue);
}

// Returns the red, green and blue of a word of the RGB plane.
__device__ inline uint3 channels_of(u32 word) {
    return make_uint3(byte_of(word, 0), byte_of(word, 1), byte_of(word, 2));
}

// BT.601's weights of red, green and blue. The luma is byte 2 of the weighted sum plus LUMA_HALF.
constexpr u32 LUMA_RED = 2 * 9798;
constexpr u32 LUMA_GREEN = 2 * 19235;
constexpr u32 LUMA_BLUE = 2 * 3735;
constexpr u32 LUMA_HALF = 1 << 15;

// Returns a word whose byte 2 is the pixel's luma.
__device__ inline u32 weighted_luma(uint3 rgb) {
    return LUMA_RED * rgb.x + LUMA_GREEN * rgb.y + LUMA_BLUE * rgb.z + LUMA_HALF;
}
