// How a warp reads each pixel format: fetch a run of a row, then convert it four pixels a lane.
#pragma once
#include "stage.cuh"

// Pixels of one row that a warp takes at a time.
constexpr u32 RUN = 512;

struct Plane {
    u32 offset;
    u32 stride;
};

// Fixed point, with COLOUR_SHIFT fractional bits; see src/image/colour.rs.
constexpr int COLOUR_SHIFT = 13;
struct Colour {
    int black, luma_gain, red_v, green_u, green_v, blue_u;
};

// Four adjacent pixels.
struct Quad {
    u32 rgb[4];
    u32 luma;
};

// What turns samples into a quad.
struct Palette {
    Colour colour;
    Levels levels;
    const u8 *tones;
};

// Where a warp's run lies in the frame.
struct Window {
    const u8 *frame;
    const Plane *planes;
    u32 x, y, width, rows;

    __device__ const u8 *at(u32 plane, u32 row, u32 byte) const {
        return frame + planes[plane].offset + row * planes[plane].stride + byte;
    }
};

// Up to BYTES bytes at any alignment, fetched as aligned 16-byte loads. The frame is uncached host
// memory, so a narrow load would cost a whole bus transaction. Capture buffers are whole pages,
// which keeps the rounded-out ends inside them.
template <u32 BYTES>
struct Bytes {
    static constexpr u32 CHUNKS = BYTES / 16 + 1;
    static constexpr u32 PER_LANE = (CHUNKS + WARP - 1) / WARP;
    typedef uint4 Tile[CHUNKS];

    uint4 held[PER_LANE];
    u32 skew;

    // Apart from `share`, so that all of a run's loads are in flight together.
    __device__ void fetch(const u8 *from, u32 count) {
        skew = (u64)from % 16;
        const uint4 *aligned = reinterpret_cast<const uint4 *>(from - skew);
#pragma unroll
        for (u32 i = 0; i < PER_LANE; i++) {
            u32 chunk = i * WARP + lane();
            bool wanted = count && 16 * chunk < skew + count;
            held[i] = wanted ? __ldg(aligned + chunk) : make_uint4(0, 0, 0, 0);
        }
    }

    __device__ void share(Tile &tile) const {
#pragma unroll
        for (u32 i = 0; i < PER_LANE; i++) {
            if (i * WARP + lane() < CHUNKS) tile[i * WARP + lane()] = held[i];
        }
    }

    // The four bytes from `offset` on. Those past the run's end are arbitrary.
    __device__ u32 word(const Tile &tile, u32 offset) const {
        const u32 *words = reinterpret_cast<const u32 *>(tile);
        u32 at = skew + offset;
        return __funnelshift_r(words[at / 4], words[min(at / 4 + 1, 4 * CHUNKS - 1)], 8 * at);
    }
};

__device__ inline u32 level(int fixed) { return min(max(fixed >> COLOUR_SHIFT, 0), 255); }

// `us` and `vs` hold a sample for every 2^SHIFT pixels, from their lowest byte up.
template <u32 SHIFT>
__device__ inline Quad from_yuv(const Colour &colour, u32 ys, u32 us, u32 vs) {
    Quad quad;
    quad.luma = ys;
#pragma unroll
    for (u32 i = 0; i < 4; i++) {
        int u = (int)byte_of(us, i >> SHIFT) - 128, v = (int)byte_of(vs, i >> SHIFT) - 128;
        int y = max((int)byte_of(ys, i) - colour.black, 0) * colour.luma_gain;
        y += 1 << (COLOUR_SHIFT - 1);
        quad.rgb[i] = level(y + colour.red_v * v) |
                      level(y + (colour.green_u * u + colour.green_v * v)) << 8 |
                      level(y + colour.blue_u * u) << 16;
    }
    return quad;
}

// `rgb` holds the quad's colours already.
__device__ inline void add_luma(Quad &quad) {
    quad.luma = 0;
#pragma unroll
    for (u32 i = 0; i < 4; i++) {
        u32 rgb = quad.rgb[i];
        u32 weighted = 9798 * byte_of(rgb, 0) + 19235 * byte_of(rgb, 1) + 3735 * byte_of(rgb, 2);
        quad.luma |= (weighted + (1 << 14)) >> 15 << 8 * i;
    }
}

constexpr u32 WHITE = 255 * 16;

__device__ inline u32 light_of(const Levels &levels, u32 word, u32 factor) {
    u32 sample = max(min(word >> levels.shift, levels.most), levels.black) - levels.black;
    return min((sample * factor + (1 << 15)) >> 16, WHITE);
}

// A format with one plane of BYTES_PER_PIXEL.
template <u32 BYTES_PER_PIXEL>
struct Interleaved {
    static constexpr u32 ROWS = 1;
    typedef typename Bytes<RUN * BYTES_PER_PIXEL>::Tile Tiles;
    Bytes<RUN * BYTES_PER_PIXEL> bytes;

    __device__ void read(const Window &window, Tiles &tiles) {
        bytes.fetch(window.at(0, window.y, window.x * BYTES_PER_PIXEL),
                    window.width * BYTES_PER_PIXEL);
        bytes.share(tiles);
    }
};

struct Grey : Interleaved<1> {
    __device__ Quad quad(const Tiles &tiles, const Palette &palette, u32, u32 x) const {
        return from_yuv<2>(palette.colour, bytes.word(tiles, x), 128, 128);
    }
};

struct DeepGrey : Interleaved<2> {
    __device__ Quad quad(const Tiles &tiles, const Palette &palette, u32, u32 x) const {
        Quad quad;
        quad.luma = 0;
#pragma unroll
        for (u32 i = 0; i < 4; i++) {
            u32 word = bytes.word(tiles, 2 * x + i / 2 * 4) >> i % 2 * 16 & 0xffff;
            u32 grey = __ldg(palette.tones + light_of(palette.levels, word, palette.levels.factors[1]));
            quad.rgb[i] = grey * 0x010101;
            quad.luma |= grey << 8 * i;
        }
        return quad;
    }
};

// The arguments select the Y, U and V bytes out of eight.
template <u32 YS, u32 US, u32 VS>
struct Packed422 : Interleaved<2> {
    __device__ Quad quad(const Tiles &tiles, const Palette &palette, u32, u32 x) const {
        u32 low = bytes.word(tiles, 2 * x), high = bytes.word(tiles, 2 * x + 4);
        return from_yuv<1>(palette.colour, __byte_perm(low, high, YS),
                           __byte_perm(low, high, US), __byte_perm(low, high, VS));
    }
};

// ORDER selects R, G, B and a zero out of a pixel's three bytes.
template <u32 ORDER>
struct Packed24 : Interleaved<3> {
    __device__ Quad quad(const Tiles &tiles, const Palette &, u32, u32 x) const {
        Quad quad;
#pragma unroll
        for (u32 i = 0; i < 4; i++) quad.rgb[i] = __byte_perm(bytes.word(tiles, 3 * (x + i)), 0, ORDER);
        add_luma(quad);
        return quad;
    }
};

// A luma plane and PLANES chroma planes: two, or one with U and V interleaved. A warp takes all the
// rows that share a row of chroma, so that no byte is read twice.
template <u32 PLANES, u32 SHIFT_X, u32 SHIFT_Y>
struct Planar {
    static constexpr u32 ROWS = 1 << SHIFT_Y;
    static constexpr u32 STEP = 2 / PLANES;
    typedef Bytes<(RUN >> SHIFT_X) * STEP> Chroma;
    struct Tiles {
        typename Bytes<RUN>::Tile luma[ROWS];
        typename Chroma::Tile chroma[PLANES];
    };
    Bytes<RUN> luma[ROWS];
    Chroma chroma[PLANES];

    __device__ void read(const Window &window, Tiles &tiles) {
        u32 samples = (window.width + (1 << SHIFT_X) - 1) >> SHIFT_X;
#pragma unroll
        for (u32 row = 0; row < ROWS; row++) {
            luma[row].fetch(window.at(0, window.y + row, window.x),
                            row < window.rows ? window.width : 0);
        }
#pragma unroll
        for (u32 plane = 0; plane < PLANES; plane++) {
            chroma[plane].fetch(
                window.at(1 + plane, window.y >> SHIFT_Y, (window.x >> SHIFT_X) * STEP),
                samples * STEP);
        }
#pragma unroll
        for (u32 row = 0; row < ROWS; row++) luma[row].share(tiles.luma[row]);
#pragma unroll
        for (u32 plane = 0; plane < PLANES; plane++) chroma[plane].share(tiles.chroma[plane]);
    }

    __device__ Quad quad(const Tiles &tiles, const Palette &palette, u32 row, u32 x) const {
        u32 us = chroma[0].word(tiles.chroma[0], (x >> SHIFT_X) * STEP);
        u32 vs = chroma[PLANES - 1].word(tiles.chroma[PLANES - 1], (x >> SHIFT_X) * STEP);
        if (PLANES == 1) {
            us = __byte_perm(us, 0, 0x20);
            vs = __byte_perm(vs, 0, 0x31);
        }
        return from_yuv<SHIFT_X>(palette.colour, luma[row].word(tiles.luma[row], x), us, vs);
    }
};
