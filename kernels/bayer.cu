// The `unpack` kernels for Bayer formats, which demosaic bilinearly in one pass.
//
// A block works down a band that is one run wide. In each step, every warp converts one row to
// linear light, stores it in a ring buffer of rows, and demosaics the row above it. Only the samples
// on the border of a band are read twice. At the edges of the part, rows and columns are mirrored,
// which preserves the colour pattern.
#include "unpack.cuh"

// BYTES is the size of one sample.
template <u32 BYTES>
struct Bayer {
    static constexpr u32 BLOCKS = 3;
    // The ring holds the rows that one step demosaics, their two neighbours, and the rows that the
    // next step writes.
    static constexpr u32 RING = 2 * WARPS + 2;
    // A row's first sample is at this index, with its left neighbour before it.
    static constexpr u32 APRON = 4;
    struct __align__(8) Row {
        u16 light[APRON + RUN + APRON];
    };

    __device__ static u32 mirrored(int at, u32 length) {
        return at < 0 ? 1 : at >= (int)length ? length - 2 : at;
    }

    // The raw samples of one run, held in registers between `fetch` and `linearise`.
    struct Samples {
        Bytes<RUN * BYTES> run;
        // Lane 0 holds the sample to the left of the run, and lane 1 the sample to its right. They
        // are loaded separately, so that the run's own loads cover whole cache lines.
        u32 neighbour;

        // Returns the column of this lane's `neighbour`, relative to the start of the run.
        __device__ static int neighbour_x(u32 width) { return lane() ? (int)width : -1; }

        __device__ void fetch(const Window &frame, u32 left, u32 width, int y) {
            const u8 *row = frame.at(0, mirrored(y, frame.rows), 0);
            run.fetch(row + left * BYTES, width * BYTES);
            if (lane() >= 2) return;
            const u8 *at = row + mirrored(left + neighbour_x(width), frame.width) * BYTES;
            if (BYTES == 1) neighbour = __ldg(at);
            else if ((u64)at % 2) neighbour = __ldg(at) | __ldg(at + 1) << 8;
            else neighbour = __ldg(reinterpret_cast<const u16 *>(at));
        }

        // Converts the samples to linear light, with one factor for even columns and one for odd.
        __device__ void linearise(const Levels &levels, u32 width, u32 even_factor, u32 odd_factor,
                                  Row &row) const {
            __shared__ typename Bytes<RUN * BYTES>::Tile tiles[WARPS];
            run.share(tiles[warp()]);
            __syncwarp();
            auto pair = [&](u32 word) {
                u32 even = BYTES == 1 ? byte_of(word, 0) : word & 0xffff;
                u32 odd = BYTES == 1 ? byte_of(word, 1) : word >> 16;
                return __byte_perm(light_of(levels, even, even_factor),
                                   light_of(levels, odd, odd_factor), 0x7632);
            };
#pragma unroll
            for (u32 turn = 0; turn < TURNS; turn++) {
                u32 first = run.template of_quad<4 * BYTES>(tiles[warp()], turn);
                u32 second =
                    BYTES == 1 ? first >> 16 : run.template of_quad<8>(tiles[warp()], turn, 1);
                u16 *to = row.light + APRON + 4 * (WARP * turn + lane());
                *reinterpret_cast<uint2 *>(to) = make_uint2(pair(first), pair(second));
            }
            // Pixels past the edge are dropped later, but must not index beyond the tone table.
            if (lane() == 0) row.light[APRON + RUN] = 0;
            __syncwarp();
            int x = neighbour_x(width);
            if (lane() < 2) {
                row.light[APRON + x] =
                    light_of(levels, neighbour, x & 1 ? odd_factor : even_factor) >> 16;
            }
        }
    };

    // Loads the six samples from column `x - 1` to column `x + 4`.
    __device__ static void load(const Row &row, u32 x, u32 (&light)[6]) {
        uint2 four = *reinterpret_cast<const uint2 *>(row.light + APRON + x);
        light[0] = row.light[APRON + x - 1];
        light[5] = row.light[APRON + x + 4];
        light[1] = four.x & 0xffff;
        light[2] = four.x >> 16;
        light[3] = four.y & 0xffff;
        light[4] = four.y >> 16;
    }

    // Demosaics this lane's quad of `row`. A row has samples of green and of its `own` colour, which
    // is red if `is_red` and otherwise blue. The `other` colour comes from the adjacent rows.
    template <u32 GREEN_COLUMN>
    __device__ static Quad demosaic(const Row &above, const Row &row, const Row &below, u32 turn,
                                    const u8 *tones, bool is_red) {
        u32 up[6], here[6], down[6], weighted[4];
        u32 x = 4 * (WARP * turn + lane());
        load(above, x, up);
        load(row, x, here);
        load(below, x, down);
        Quad quad;
#pragma unroll
        for (u32 i = 1; i <= 4; i++) {
            u32 horizontal = here[i - 1] + here[i + 1];
            u32 vertical = up[i] + down[i];
            u32 diagonal = up[i - 1] + down[i - 1] + up[i + 1] + down[i + 1];
            bool is_green = (i - 1) % 2 == GREEN_COLUMN;
            u32 own = tones[is_green ? (horizontal + 1) >> 1 : here[i]];
            u32 green = tones[is_green ? here[i] : (horizontal + vertical + 2) >> 2];
            u32 other = tones[is_green ? (vertical + 1) >> 1 : (diagonal + 2) >> 2];
            quad.rgb[i - 1] = __byte_perm(own + 256 * green, other, is_red ? 0x5410 : 0x5014);
            weighted[i - 1] = own * (is_red ? LUMA_RED : LUMA_BLUE) + green * LUMA_GREEN +
                              other * (is_red ? LUMA_BLUE : LUMA_RED) + LUMA_HALF;
        }
        quad.luma = pack_luma(weighted);
        return quad;
    }

    __device__ static void begin_frame(const Job &) {}

    __device__ static void convert(const UnpackParams &, const Window &frame,
                                   const Conversion &conversion, Canvas &canvas) {
        __shared__ Row ring[RING];
        // The tone table has 4096 bytes, so each thread copies sixteen.
        __shared__ uint4 table[BLOCK];
        table[threadIdx.x] = __ldg(reinterpret_cast<const uint4 *>(conversion.tones) + threadIdx.x);
        const u8 *tones = reinterpret_cast<const u8 *>(table);
        const Part &part = canvas.part;
        const u32 *factors = conversion.levels.factors;
        u32 runs_across = (part.width + RUN - 1) / RUN;
        u32 bands = max(gridDim.x / runs_across, 1);
        u32 band_rows = (part.height + bands - 1) / bands;

        for (u32 task = blockIdx.x; task < runs_across * bands; task += gridDim.x) {
            u32 left = task % runs_across * RUN;
            u32 width = min(RUN, part.width - left);
            int top = task / runs_across * band_rows;
            int bottom = min(top + band_rows, part.height);
            Samples samples;
            int y = top - 1 + (int)warp();
            if (y <= bottom) samples.fetch(frame, left, width, y);
            for (int first = top - 1; first <= bottom; first += WARPS, y += WARPS) {
                u32 index = y - (top - 1);
                u32 is_blue = (y ^ part.red >> 1) & 1;
                if (y <= bottom) {
                    u32 own = is_blue ? factors[2] : factors[0];
                    bool is_green_first = (part.red ^ is_blue) & 1;
                    samples.linearise(conversion.levels, width, is_green_first ? factors[1] : own,
                                      is_green_first ? own : factors[1], ring[index % RING]);
                }
                // Fetching the next row early lets it cross the bus while this row is demosaiced.
                if (y + (int)WARPS <= bottom) samples.fetch(frame, left, width, y + WARPS);
                __syncthreads();
                if (y <= top || y > bottom) continue;
                const Row &above = ring[(index - 2) % RING];
                const Row &row = ring[(index - 1) % RING];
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
