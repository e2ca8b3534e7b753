// Version 5: a quarter of the bytes. Each weight is one byte, times a scale for its output.
//
// Decoding waits for memory, so it gains most. A prompt waits for arithmetic, which stays in
// fp32, so it gains little. A word holds the bytes of four inputs, which shifts take apart.
#include <math.h>

#include "panels.h"

#define AHEAD 4096  // bytes. Taking words apart keeps the processor from looking far ahead itself.

// A few of the head's inputs are a hundred times the others, and would magnify their weights'
// rounding as much. Those weights stay in fp32.
static bool is_exact(const Matrix *m, long input) {
    for (long e = 0; e < m->exact_count; e++)
        if (m->exact[e] == input) return true;
    return false;
}

static void choose_exact(Matrix *m) {
    while (m->gains && m->exact_count < least(EXACT_INPUTS, m->inputs)) {
        long best = -1;
        for (long i = 0; i < m->inputs; i++)
            if (!is_exact(m, i) && (best < 0 || fabsf(m->gains[i]) > fabsf(m->gains[best]))) best = i;
        m->exact[m->exact_count++] = best;
    }
}

static bool quantise(Matrix *m) {
    long padded = pieces(m->outputs, PANEL) * PANEL, quads = pieces(m->inputs, 4);
    choose_exact(m);
    m->words = allocate(sizeof(uint32_t) * padded * quads);  // (panels, quads, PANEL)
    m->scales = allocate(sizeof(float) * padded);
    m->panels = allocate(sizeof(float) * padded * m->exact_count);
    if (!m->words || !m->scales || !m->panels) return false;
    for (long o = 0; o < m->outputs; o++) {
        float row[m->inputs], most = 0;
        memcpy(row, m->rows + o * m->inputs, sizeof row);
        for (long e = 0; e < m->exact_count; e++) {
            m->panels[(o / PANEL * m->exact_count + e) * PANEL + o % PANEL] = row[m->exact[e]];
            row[m->exact[e]] = 0;
        }
        for (long i = 0; i < m->inputs; i++) most = fabsf(row[i]) > most ? fabsf(row[i]) : most;
        m->scales[o] = most / 127;
        for (long i = 0; most > 0 && i < m->inputs; i++) {
            uint32_t value = (uint8_t)lrintf(row[i] / most * 127);
            m->words[(o / PANEL * quads + i / 4) * PANEL + o % PANEL] |= value << 8 * (i % 4);
        }
    }
    return true;
}

INLINE Floats quantized(const uint32_t *from, int byte) {
    Words words;
    memcpy(&words, from, sizeof words);
    return __builtin_convertvector((Ints)(words << (24 - 8 * byte)) >> 24, Floats);
}

static void one_token(float *out, const float *in, const Matrix *m, long panel) {
    const uint32_t *words = m->words + panel * pieces(m->inputs, 4) * PANEL;
    const long whole = m->inputs / 4 * 4;
    Floats sums[4][VECTORS] = {0};
    for (long i = 0; i < whole; i += 4, words += PANEL)
        UNROLLED for (int v = 0; v < VECTORS; v++) {
            __builtin_prefetch((const void *)((uintptr_t)(words + v * LANES) + AHEAD));
            UNROLLED for (int byte = 0; byte < 4; byte++)
                sums[byte][v] += in[i + byte] * quantized(words + v * LANES, byte);
        }
    UNROLLED for (long v = 0, o = panel * PANEL; v < VECTORS; v++, o += LANES) {
        Floats sum = (sums[0][v] + sums[1][v]) + (sums[2][v] + sums[3][v]);
        for (long i = whole; i < m->inputs; i++) sum += in[i] * quantized(words + v * LANES, i % 4);
        sum = sum * load(m->scales + o) + bias_of(m, o);
        for (long e = 0; e < m->exact_count; e++)
            sum += in[m->exact[e]] * load(m->panels + (panel * m->exact_count + e) * PANEL + v * LANES);
        if (o < m->outputs) store_some(out + o, sum, m->outputs - o);
    }
}

// Each block goes back to fp32 once, in the cache, and `tiled` does the rest.
static void many_tokens(float *out, const float *in, long tokens, const Matrix *m, long panel) {
    enum { DEPTH = BLOCK / 2 };
    _Alignas(64) float block[DEPTH * PANEL];
    const long quads = pieces(m->inputs, 4);
    const uint32_t *words = m->words + panel * quads * PANEL;
    const uint32_t *end = m->words + pieces(m->outputs, PANEL) * quads * PANEL;
    for (long first = 0; first < m->inputs; first += DEPTH) {
        long depth = least(DEPTH, m->inputs - first);
        for (long i = 0; i < depth; i += 4, words += PANEL)
            UNROLLED for (int v = 0; v < PANEL; v += LANES)
                UNROLLED for (int byte = 0; byte < 4; byte++) {
                    Floats weights = quantized(words + v, byte) * load(m->scales + panel * PANEL + v);
                    store_some(block + (i + byte) * PANEL + v, weights, LANES);
                }
        long next_bytes = least(depth * PANEL, sizeof *words * (end - words));
        multiply_block(out, in, tokens, m, panel, first, depth, block, words, next_bytes);
    }
}

// Only the head has exact inputs, and it only ever gets one token.
static void linear(float *out, const float *in, long tokens, const Matrix *m, int threads) {
#pragma omp parallel for num_threads(threads_worth(tokens, m, threads))
    for (long panel = 0; panel < pieces(m->outputs, PANEL); panel++) {
        if (tokens == 1) one_token(out, in, m, panel);
        else many_tokens(out, in, tokens, m, panel);
    }
}

const Version INT8 = {"int8", true, quantise, linear, simd_attend, simd_normalise, simd_add, simd_gelu};
