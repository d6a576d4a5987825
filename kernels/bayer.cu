// `unpack` for Bayer, in one pass. A block walks down a band of one run's width. Each warp turns a
// row into linear light, in a ring of rows, and demosaics the row above it. Only the rim of a band
// is read twice. At the part's edges rows and columns are mirrored, which keeps their colours.
#include "unpack.cuh"

template <u32 BYTES>
struct Bayer {
    static constexpr u32 BLOCKS = 2;
    // The rows that one step demosaics, their two neighbours, and those that the next step writes.
    static constexpr u32 RING = 2 * WARPS + 2;
    // A row's first sample is at this index, with its left neighbour before it.
    static constexpr u32 APRON = 4;
    typedef Bytes<RUN * BYTES + 16> Samples;
    struct __align__(8) Row {
        u16 light[APRON + RUN + APRON];
    };

    // The columns of a band, and which of their neighbours exist.
    struct Run {
        u32 left, width, before, after;
    };

    __device__ static u32 mirrored(int at, u32 length) {
        return at < 0 ? 1 : at >= (int)length ? length - 2 : at;
    }

    __device__ static void fetch(Samples &samples, const Window &frame, const Run &run, u32 y) {
        samples.fetch(frame.at(0, y, (run.left - run.before) * BYTES),
                      (run.before + run.width + run.after) * BYTES);
    }

    // `factors` are those of the even and the odd columns.
    __device__ static void linearise(const Samples &samples, const Levels &levels, const Run &run,
                                     u32 even_factor, u32 odd_factor, Row &row) {
        __shared__ typename Samples::Tile tiles[WARPS];
        typename Samples::Tile &tile = tiles[warp()];
        samples.share(tile);
        __syncwarp();
        constexpr u32 MASK = (1 << 8 * BYTES) - 1;
#pragma unroll 1
        for (u32 turn = 0; turn < TURNS; turn++) {
            u32 x = 4 * (WARP * turn + lane()), offset = (run.before + 4 * lane()) * BYTES;
            u32 first = samples.word(tile, offset, WARP * turn * BYTES);
            u32 second = BYTES == 1 ? first >> 16 : samples.word(tile, offset, WARP * turn * BYTES + 1);
            auto pair = [&](u32 word) {
                return light_of(levels, word & MASK, even_factor) |
                       light_of(levels, word >> 8 * BYTES & MASK, odd_factor) << 16;
            };
            *reinterpret_cast<uint2 *>(row.light + APRON + x) = make_uint2(pair(first), pair(second));
        }
        // Pixels past the edge are dropped, but must not index beyond the table.
        if (lane() == 0) row.light[APRON + RUN] = 0;
        __syncwarp();
        if (lane() < 2) {
            int x = lane() ? (int)run.width : -1;
            int from = lane() ? (run.after ? x : x - 2) : (run.before ? x : 1);
            u32 word = samples.word(tile, (run.before + from) * BYTES) & MASK;
            row.light[APRON + x] = light_of(levels, word, x & 1 ? odd_factor : even_factor);
        }
    }

    // Six samples, from the one before `x` on.
    __device__ static void load(const Row &row, u32 x, u32 (&light)[6]) {
        uint2 four = *reinterpret_cast<const uint2 *>(row.light + APRON + x);
        light[0] = row.light[APRON + x - 1], light[5] = row.light[APRON + x + 4];
        light[1] = four.x & 0xffff, light[2] = four.x >> 16;
        light[3] = four.y & 0xffff, light[4] = four.y >> 16;
    }

    // A row has green and one colour of its own, which is red or blue.
    template <u32 GREEN_COLUMN>
    __device__ static Quad demosaic(const Row &above, const Row &row, const Row &below, u32 turn,
                                    const u8 *tones, bool is_red) {
        u32 up[6], here[6], down[6], weighted[4], x = 4 * (WARP * turn + lane());
        load(above, x, up), load(row, x, here), load(below, x, down);
        Quad quad;
#pragma unroll
        for (u32 i = 1; i <= 4; i++) {
            u32 beside = here[i - 1] + here[i + 1], upright = up[i] + down[i];
            u32 diagonal = up[i - 1] + down[i - 1] + up[i + 1] + down[i + 1];
            bool is_green = (i - 1) % 2 == GREEN_COLUMN;
            u32 own = tones[is_green ? (beside + 1) >> 1 : here[i]];
            u32 green = tones[is_green ? here[i] : (beside + upright + 2) >> 2];
            u32 other = tones[is_green ? (upright + 1) >> 1 : (diagonal + 2) >> 2];
            quad.rgb[i - 1] = __byte_perm(own + 256 * green, other, is_red ? 0x5410 : 0x5014);
            weighted[i - 1] = own * (is_red ? LUMA_RED : LUMA_BLUE) + green * LUMA_GREEN +
                              other * (is_red ? LUMA_BLUE : LUMA_RED) + LUMA_HALF;
        }
        quad.luma = pack_luma(weighted);
        return quad;
    }

    __device__ static void convert(const Window &frame, const Palette &palette, Canvas &canvas) {
        __shared__ Row ring[RING];
        __shared__ uint4 table[BLOCK];
        table[threadIdx.x] = __ldg(reinterpret_cast<const uint4 *>(palette.tones) + threadIdx.x);
        const u8 *tones = reinterpret_cast<const u8 *>(table);
        const Part &part = canvas.part;
        const u32 *factors = palette.levels.factors;
        u32 across = (part.width + RUN - 1) / RUN, bands = max(gridDim.x / across, 1);
        u32 band_rows = (part.height + bands - 1) / bands;

        for (u32 task = blockIdx.x; task < across * bands; task += gridDim.x) {
            u32 left = task % across * RUN, width = min(RUN, part.width - left);
            Run run = {left, width, left > 0, left + width < part.width};
            int top = task / across * band_rows, bottom = min(top + band_rows, part.height);
            Samples samples;
            int y = top - 1 + (int)warp();
            if (y <= bottom) fetch(samples, frame, run, mirrored(y, part.height));
            for (int first = top - 1; first <= bottom; first += WARPS, y += WARPS) {
                u32 index = y - (top - 1), is_blue = (y ^ part.red >> 1) & 1;
                if (y <= bottom) {
                    u32 own = is_blue ? factors[2] : factors[0];
                    bool is_green_first = (part.red ^ is_blue) & 1;
                    linearise(samples, palette.levels, run, is_green_first ? factors[1] : own,
                              is_green_first ? own : factors[1], ring[index % RING]);
                }
                // The next row crosses the bus while this one is worked on.
                if (y + (int)WARPS <= bottom) fetch(samples, frame, run, mirrored(y + WARPS, part.height));
                __syncthreads();
                if (y <= top || y > bottom) continue;
                const Row &above = ring[(index - 2) % RING], &row = ring[(index - 1) % RING];
                const Row &below = ring[index % RING];
                // The row above a blue one is red, and has its green in the other columns.
                if ((part.red ^ is_blue) & 1) {
                    canvas.put_run(left, y - 1, width, [&](u32 turn) {
                        return demosaic<1>(above, row, below, turn, tones, is_blue);
                    });
                } else {
                    canvas.put_run(left, y - 1, width, [&](u32 turn) {
                        return demosaic<0>(above, row, below, turn, tones, is_blue);
                    });
                }
            }
            __syncthreads();
        }
    }
};

UNPACK(bayer, Bayer<1>)
UNPACK(deep_bayer, Bayer<2>)
