// Linear layers: converting their inputs, the matrix multiplication, and what is fused after it.
//
// Number i of a word comes from vector i of its group, so converting needs no shuffle. The weights
// are in that order too.
#include "encoder.h"

#define VECTORS (GROUP / LANES)  // of a group
#define BLOCKS_AHEAD 2

#if BITS == 8
INLINE Floats smoothed(const Linear *m, long input, const float *values) {
    return load(values) * load(m->input_gain + input) + load(m->input_shift + input);
}

// Each token has a scale for each group. Those of LANES tokens are found together.
void convert_inputs(Inputs to, const Linear *m, long group, const float *values, long stride, long tokens) {
    for (long first = 0; first < tokens; first += LANES) {
        const long count = least(LANES, tokens - first), place = group * to.tokens + first;
        Floats smooth[LANES][VECTORS], largest[LANES] = {0};
        for (long t = 0; t < count; t++) {
            Floats most = all(1e-20f);
            UNROLLED for (int v = 0; v < VECTORS; v++) {
                smooth[t][v] = smoothed(m, group * GROUP + v * LANES, values + (first + t) * stride + v * LANES);
                most = larger_magnitude(most, smooth[t][v]);
            }
            largest[t] = most;
        }
        Floats scales = larger(largest_of_each(largest), all(1e-20f)) * (1.0f / INPUT_LIMIT), inverses = 1 / scales;
        store_some(to.scales + place, scales, count);
        for (long t = 0; t < count; t++)
            UNROLLED for (int v = 0; v < VECTORS; v += 4) {
                // Each term is a signed value plus ROUNDER's bits. This takes those out again, and
                // shifts the values so that no byte borrows from the next.
                Words bytes = -(Words)all(ROUNDER) * 0x01010101 + (INPUT_OFFSET ? INPUT_OFFSET : 128) * 0x01010101u;
                UNROLLED for (int i = 0; i < 4; i++)
                    bytes += (Words)(smooth[t][v + i] * inverses[t] + ROUNDER) << 8 * i;
                store(to.words + (place + t) * WORDS + v / 4 * LANES, (Floats)(INPUT_OFFSET ? bytes : bytes ^ 0x80808080));
            }
    }
}
#else
INLINE Floats in_bf16(Floats low, Floats high) {
    return (Floats)(((Words)low + 0x8000) >> 16 | (((Words)high + 0x8000) & 0xffff0000));
}

void convert_inputs(Inputs to, const Linear *m, long group, const float *values, long stride, long tokens) {
    (void)m;
    for (long t = 0; t < tokens; t++)
        UNROLLED for (int w = 0; w < WORDS; w += LANES) {
            const float *from = values + t * stride + w * PER_WORD;
            store(to.words + (group * to.tokens + t) * WORDS + w, BITS == 16 ? in_bf16(load(from), load(from + LANES)) : load(from));
        }
}
#endif

// A block of weights stays in the first-level cache while all tokens pass over it. Meanwhile, each
// tile fetches its share of a later block from memory.
static void multiply(float *sums, long stride, Inputs in, long tokens, const Linear *m, long strip) {
    // Tiles of nearly equal size, since a small last one would be slow.
    const long tiles = pieces(tokens, TILE_TOKENS), fewest = tokens / tiles, fuller = tokens % tiles;
    Tile tile = {.stride = stride, .step = pieces(sizeof(uint32_t) * BLOCK, tiles * WORDS)};
    tile.weights = m->words + strip * m->groups * (STRIP / PANEL) * BLOCK;
    for (long group = 0; group < m->groups; group++)
        for (long output = 0; output < STRIP; output += PANEL, tile.weights += BLOCK) {
            tile.stride_before = group ? stride : 0;
            tile.ahead = (uintptr_t)tile.weights + sizeof(uint32_t) * BLOCKS_AHEAD * BLOCK;
            for (long n = 0, token = 0; n < tiles; n++) {
                const long count = fewest + (n < fuller);
                const Inputs own = from_token(in, group * in.tokens + token);
                tile.inputs = own.words, tile.scales = own.scales;
                tile.sums = sums + token * stride + output;
                tile.before = group ? tile.sums : m->bias + strip * STRIP + output;
                TILES[count - 1](&tile);
                token += count, tile.ahead += WORDS * tile.step;
            }
        }
}

INLINE Floats scaled(const float *sums, const Linear *m, long output) {
    return BITS == 8 ? load(sums) * load(m->scales + output) : load(sums);
}

void project(float *out, long stride, Inputs in, long tokens, const Linear *m, long strip) {
    multiply(out, stride, in, tokens, m, strip);
    for (long t = 0; BITS == 8 && t < tokens; t++, out += stride)
        UNROLLED for (int o = 0; o < STRIP; o += LANES) store(out + o, scaled(out + o, m, strip * STRIP + o));
}

void project_and_add(float *hidden, long stride, Inputs in, long tokens, const Linear *m, long strip, float *sums) {
    multiply(sums, STRIP, in, tokens, m, strip);
    for (long t = 0; t < tokens; t++, hidden += stride, sums += STRIP)
        UNROLLED for (long o = 0, output = strip * STRIP; o < STRIP; o += LANES, output += LANES)
            store(hidden + output, load(hidden + output) + scaled(sums + o, m, output));
}

// x times the normal distribution's share below x, by minimax polynomials.
INLINE Floats gelu(Floats x) {
#if BITS == 32  // of the logarithm of the share beyond |x|; the result is within 1e-6
    const float terms[] = {2.9080506e-05f, -0.000732660976f, 0.00795491272f, -0.053206876f,
                           -0.458933503f,  -1.15114536f,     -0.99999906f};
    Floats size = smaller(all(6), magnitude(x));
    return larger(all(0), x) - size * power_of_two(polynomial(size, terms, 7));
#else  // of the share itself; the result is within 6e-4
    const float terms[] = {-4.41393997e-07f, 2.50229127e-05f, -0.000591172398f, 0.00768268919f, -0.0621402979f, 0.396094407f};
    Floats near = smaller(all(3.8f), larger(all(-3.8f), x));
    return x * (0.5f + near * polynomial(near * near, terms, 6));
#endif
}

void project_and_gelu(Inputs to, const Linear *next, Inputs in, long tokens, const Linear *m, long group, bool gated,
                      float *sums) {
    const long outputs = GROUP << gated, start = group * outputs;
    const long stride = outputs + LANES;  // a power of two would use few of the cache's sets
    for (long o = 0; o < outputs; o += STRIP) multiply(sums + o, stride, in, tokens, m, (start + o) / STRIP);
    for (long first = 0; first < tokens; first += LANES) {
        const long count = least(LANES, tokens - first);
        for (float *values = sums + first * stride; values < sums + (first + count) * stride; values += stride) {
            UNROLLED for (int o = 0; o < GROUP; o += LANES) store(values + o, gelu(scaled(values + o, m, start + o)));
            for (int o = 0; gated && o < GROUP; o += LANES)
                store(values + o, load(values + o) * scaled(values + GROUP + o, m, start + GROUP + o));
        }
        convert_inputs(from_token(to, first), next, group, sums + first * stride, stride, count);
    }
}
