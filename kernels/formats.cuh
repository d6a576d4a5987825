// The input side of `unpack`: a struct for each family of pixel formats.
//
// A warp works on a *run*, which is up to RUN adjacent pixels of one row. The format's `fetch` and
// `share` copy the run's bytes to a *tile* in shared memory. Then, in each of several *turns*, every
// lane calls the format's `quad` to convert four adjacent pixels, a *quad*, to RGB and luma. If a
// tensor reads the run's samples, the format's `keep` copies them into a copy of the frame.
//
// To add a format, write such a struct here and an UNPACK line in unpack_packed.cu or
// unpack_planar.cu.
#pragma once
#include "colour.cuh"

// The most pixels in a run.
constexpr u32 RUN = 512;
// The turns that a warp needs to convert a whole run.
constexpr u32 TURNS = RUN / (4 * WARP);

// Where one plane lies in the frame, in bytes.
struct Plane {
    u32 offset;
    u32 stride;
};
ASSERT_SIZE(Plane, 8);
ASSERT_FIELD(Plane, offset, 0, 4);
ASSERT_FIELD(Plane, stride, 4, 4);

// Four adjacent pixels.
struct Quad {
    u32 rgb[4];
    u32 luma;
};

// The constants that a format may need to convert its samples to RGB.
struct Conversion {
    Colour colour;
    Levels levels;
    const u8 *tones;
};

// A rectangle of the frame: either one warp's run, or the whole part that `unpack` reads.
struct Window {
    const u8 *frame;
    const Plane *planes;
    u32 x, y, width, rows;

    __device__ const u8 *at(u32 plane, u32 row, u32 byte) const {
        return frame + planes[plane].offset + row * planes[plane].stride + byte;
    }
};

// Reads up to BYTES bytes of the frame, at any alignment, with aligned 16-byte loads. The frame is
// uncached host memory, so a narrower load would still cost a whole bus transaction.
//
// The first and last loads can take in up to 15 bytes outside the frame. Those bytes lie in the
// frame's own pages, and the contract of `feed_in_place` allows for them.
template <u32 BYTES>
struct Bytes {
    static constexpr u32 CHUNKS = BYTES / 16 + 1;
    static constexpr u32 PER_LANE = (CHUNKS + WARP - 1) / WARP;
    // A tile has one spare chunk, because `of_quad` reads past the last one.
    typedef uint4 Tile[CHUNKS + 1];

    uint4 held[PER_LANE];
    // The distance from the start of the first chunk to the first wanted byte.
    u32 skew;

    // Loads `count` bytes into the warp's registers. This step is separate from `share`, so that
    // all of a run's loads are in flight together.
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

    // Stores the fetched bytes in shared memory, where every lane can read them.
    __device__ void share(Tile &tile) const {
#pragma unroll
        for (u32 i = 0; i < PER_LANE; i++) {
            if (i * WARP + lane() < CHUNKS) tile[i * WARP + lane()] = held[i];
        }
    }

    // Copies the chunks that this lane has shared to the address `to`, which has the same skew as the
    // one that they were fetched from.
    __device__ void keep(const Tile &tile, const u8 *to, u32 count) const {
        uint4 *aligned = reinterpret_cast<uint4 *>(const_cast<u8 *>(to) - skew);
#pragma unroll 1
        for (u32 chunk = lane(); 16 * chunk < skew + count; chunk += WARP) aligned[chunk] = tile[chunk];
    }

    // Returns word `index` of this lane's quad in the given turn, where a quad takes STEP bytes.
    // Bytes past the end of the run are arbitrary.
    template <u32 STEP>
    __device__ u32 of_quad(const Tile &tile, u32 turn, u32 index = 0) const {
        u32 offset = skew + STEP * lane();
        const u32 *at =
            reinterpret_cast<const u32 *>(tile) + offset / 4 + turn * (STEP * WARP / 4) + index;
        return __funnelshift_r(at[0], at[1], 8 * offset);
    }
};

// Converts four pixels from YUV to RGB. `us` and `vs` hold one sample for every 2^SHIFT pixels, from
// their lowest byte up.
template <u32 SHIFT>
__device__ inline Quad from_yuv(const Colour &colour, u32 ys, u32 us, u32 vs) {
    Quad quad;
    quad.luma = ys;
#pragma unroll
    for (u32 i = 0; i < 4; i++) {
        uint3 rgb = biased_rgb(colour, biased(ys, i), biased(us, i >> SHIFT), biased(vs, i >> SHIFT));
        quad.rgb[i] = __byte_perm(__byte_perm(rgb.x, rgb.y, 0x0040), rgb.z, 0x5410);
    }
    return quad;
}

// Returns the luma of four pixels, one byte each, from their weighted sums.
__device__ inline u32 pack_luma(const u32 (&weighted)[4]) {
    return __byte_perm(__byte_perm(weighted[0], weighted[1], 0x62),
                       __byte_perm(weighted[2], weighted[3], 0x62), 0x5410);
}

// The highest value of linear light.
constexpr u32 WHITE = 255 * 16;

// Converts a raw sample to linear light, which it returns in the upper 16 bits.
__device__ inline u32 light_of(const Levels &levels, u32 word, u32 factor) {
    u32 sample = max(min(word >> levels.shift, levels.most), levels.black);
    return min(sample * factor + ((1 << 15) - levels.black * factor), WHITE << 16);
}

// The base of the formats that have a single plane.
template <u32 BYTES_PER_PIXEL>
struct Interleaved {
    static constexpr u32 ROWS = 1;
    // The blocks on a multiprocessor. With more, a run's bytes would not fit into the registers.
    static constexpr u32 BLOCKS = BYTES_PER_PIXEL <= 2 ? 4 : 3;
    typedef typename Bytes<RUN * BYTES_PER_PIXEL>::Tile Tiles;
    Bytes<RUN * BYTES_PER_PIXEL> bytes;

    __device__ static void begin_frame(const long long (&)[2]) {}

    __device__ void fetch(const Window &window) {
        bytes.fetch(window.at(0, window.y, window.x * BYTES_PER_PIXEL),
                    window.width * BYTES_PER_PIXEL);
    }

    __device__ void share(Tiles &tiles) const { bytes.share(tiles); }

    __device__ void keep(const Window &copy, u32, const Tiles &tiles) const {
        bytes.keep(tiles, copy.at(0, copy.y, copy.x * BYTES_PER_PIXEL), copy.width * BYTES_PER_PIXEL);
    }
};

struct Grey : Interleaved<1> {
    __device__ Quad quad(const Tiles &tiles, const Conversion &conversion, u32, u32 turn) const {
        return from_yuv<2>(conversion.colour, bytes.of_quad<4>(tiles, turn), 128, 128);
    }
};

// Raw grey samples of more than 8 bits, each in a 16-bit word.
struct DeepGrey : Interleaved<2> {
    __device__ Quad quad(const Tiles &tiles, const Conversion &conversion, u32, u32 turn) const {
        Quad quad;
        quad.luma = 0;
#pragma unroll
        for (u32 i = 0; i < 4; i++) {
            u32 word = bytes.of_quad<8>(tiles, turn, i / 2) >> i % 2 * 16 & 0xffff;
            u32 light = light_of(conversion.levels, word, conversion.levels.factors[1]) >> 16;
            u32 grey = __ldg(conversion.tones + light);
            quad.rgb[i] = grey * 0x010101;
            quad.luma |= grey << 8 * i;
        }
        return quad;
    }
};

// YUYV, UYVY and YVYU. The template arguments are `__byte_perm` selectors, which pick the Y, U and V
// bytes out of a quad's eight.
template <u32 YS, u32 US, u32 VS>
struct Packed422 : Interleaved<2> {
    __device__ Quad quad(const Tiles &tiles, const Conversion &conversion, u32, u32 turn) const {
        u32 low = bytes.of_quad<8>(tiles, turn);
        u32 high = bytes.of_quad<8>(tiles, turn, 1);
        return from_yuv<1>(conversion.colour, __byte_perm(low, high, YS),
                           __byte_perm(low, high, US), __byte_perm(low, high, VS));
    }
};

// RGB in three or four BYTES. ORDER is the `__byte_perm` selector that makes R, G, B and zero from
// a pixel.
template <u32 BYTES, u32 ORDER>
struct PackedRgb : Interleaved<BYTES> {
    typedef typename Interleaved<BYTES>::Tiles Tiles;

    __device__ Quad quad(const Tiles &tiles, const Conversion &, u32, u32 turn) const {
        Quad quad;
        u32 weighted[4];
#pragma unroll
        for (u32 i = 0; i < 4; i++) {
            u32 word = BYTES * i / 4;
            u32 low = this->bytes.template of_quad<4 * BYTES>(tiles, turn, word);
            u32 next_word = min(word + 1, BYTES - 1);
            u32 high = this->bytes.template of_quad<4 * BYTES>(tiles, turn, next_word);
            u32 rgb = __byte_perm(__funnelshift_r(low, high, 8 * BYTES * i), 0, ORDER);
            quad.rgb[i] = rgb;
            weighted[i] = weighted_luma(channels_of(rgb));
        }
        quad.luma = pack_luma(weighted);
        return quad;
    }
};

// Planar YUV: a luma plane and PLANES chroma planes, which is either two, or one with U and V
// interleaved, and U at U_BYTE of each pair. Chroma is subsampled by 2^SHIFT_X across and 2^SHIFT_Y
// down. A warp takes all the rows that share a row of chroma, so that no byte is read twice.
template <u32 PLANES, u32 SHIFT_X, u32 SHIFT_Y, u32 U_BYTE = 0>
struct Planar {
    static constexpr u32 ROWS = 1 << SHIFT_Y;
    // As for `Interleaved`. Three planes of 4:2:0 have the most loads in a run.
    static constexpr u32 BLOCKS = PLANES == 2 && ROWS == 2 ? 2 : 3;
    // The bytes from one chroma sample to the next in its plane.
    static constexpr u32 STEP = 2 / PLANES;
    typedef Bytes<(RUN >> SHIFT_X) * STEP> Chroma;
    struct Tiles {
        typename Bytes<RUN>::Tile luma[ROWS];
        typename Chroma::Tile chroma[PLANES];
    };
    Bytes<RUN> luma[ROWS];
    Chroma chroma[PLANES];

    // The job's `plane_shifts`. They are in shared memory, because no registers are left for them.
    __device__ static long long *plane_shifts() {
        __shared__ long long shifts[2];
        return shifts;
    }

    // Every thread of the block must call this before its first `fetch`.
    __device__ static void begin_frame(const long long (&shifts)[2]) {
        if (threadIdx.x == 0) {
            plane_shifts()[0] = shifts[0];
            plane_shifts()[1] = shifts[1];
        }
        __syncthreads();
    }

    __device__ static const u8 *chroma_at(const Window &window, u32 plane) {
        return window.at(1 + plane, window.y >> SHIFT_Y, (window.x >> SHIFT_X) * STEP);
    }

    __device__ static u32 chroma_bytes(const Window &window) {
        return ((window.width + (1 << SHIFT_X) - 1) >> SHIFT_X) * STEP;
    }

    __device__ void fetch(const Window &window) {
#pragma unroll
        for (u32 row = 0; row < ROWS; row++) {
            luma[row].fetch(window.at(0, window.y + row, window.x),
                            row < window.rows ? window.width : 0);
        }
#pragma unroll
        for (u32 plane = 0; plane < PLANES; plane++) {
            chroma[plane].fetch(chroma_at(window, plane) + plane_shifts()[plane], chroma_bytes(window));
        }
    }

    __device__ void share(Tiles &tiles) const {
#pragma unroll
        for (u32 row = 0; row < ROWS; row++) luma[row].share(tiles.luma[row]);
#pragma unroll
        for (u32 plane = 0; plane < PLANES; plane++) chroma[plane].share(tiles.chroma[plane]);
    }

    // `rows` has a bit for each row of luma to keep.
    __device__ void keep(const Window &copy, u32 rows, const Tiles &tiles) const {
#pragma unroll
        for (u32 row = 0; row < ROWS; row++) {
            if (rows >> row & 1) {
                luma[row].keep(tiles.luma[row], copy.at(0, copy.y + row, copy.x), copy.width);
            }
        }
#pragma unroll
        for (u32 plane = 0; plane < PLANES; plane++) {
            const u8 *to = chroma_at(copy, plane) + (1 + plane) * KEPT_PLANE_GAP;
            chroma[plane].keep(tiles.chroma[plane], to, chroma_bytes(copy));
        }
    }

    __device__ Quad quad(const Tiles &tiles, const Conversion &conversion, u32 row, u32 turn) const {
        constexpr u32 BYTES = 4 * STEP >> SHIFT_X;
        u32 us = chroma[0].template of_quad<BYTES>(tiles.chroma[0], turn);
        u32 vs = chroma[PLANES - 1].template of_quad<BYTES>(tiles.chroma[PLANES - 1], turn);
        if (PLANES == 1) {
            u32 low = us;
            u32 high = BYTES > 4 ? chroma[0].template of_quad<BYTES>(tiles.chroma[0], turn, 1) : 0;
            us = __byte_perm(low, high, U_BYTE ? 0x7531 : 0x6420);
            vs = __byte_perm(low, high, U_BYTE ? 0x6420 : 0x7531);
        }
        u32 ys = luma[row].template of_quad<4>(tiles.luma[row], turn);
        return from_yuv<SHIFT_X>(conversion.colour, ys, us, vs);
    }
};
