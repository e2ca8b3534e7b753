// All that differs between processors. Each operation ends in a portable version.
#pragma once

#include "../vector.h"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#if defined(__AVX512F__)
#define X86(name) _mm512_##name
typedef __m512i Register;
#elif defined(__AVX2__)
#define X86(name) _mm256_##name
typedef __m256i Register;
#endif

// A tile's sums, one row of weights and one input must all fit in the registers.
#if defined(__AVX512F__) || defined(__aarch64__)
#define PANEL_VECTORS 4  // of 32 registers
#define ATTENTION_ROWS 8
#else
#define PANEL_VECTORS 2  // of 16
#define ATTENTION_ROWS 4
#endif

// x86 multiplies unsigned bytes by signed ones, so the inputs are shifted. Without VNNI it adds
// pairs of terms in 16 bits, which only 7-bit inputs cannot overflow.
#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
#define VNNI
#define INPUT_LIMIT 127
#define INPUT_OFFSET 128
#elif defined(__AVX512BW__) || (defined(__AVX2__) && !defined(__AVX512F__))
#define PAIRS_OF_BYTES
#define INPUT_LIMIT 63
#define INPUT_OFFSET 64
#else
#define INPUT_LIMIT 127
#define INPUT_OFFSET 0
#endif

#if BITS == 8
typedef Ints Sums;
#else
typedef Floats Sums;
#endif

INLINE Words load_words(const uint32_t *from) {
    Words words;
    memcpy(&words, from, sizeof words);
    return words;
}

INLINE void store(void *to, Floats values) { memcpy(to, &values, sizeof values); }

// Adds to each lane the dot product of the numbers in its two words.
INLINE Sums dot(Sums sums, Words inputs, Words weights) {
#if BITS == 32
    sums += (Floats)inputs * (Floats)weights;
#elif BITS == 16 && defined(__AVX512BF16__)
    sums = _mm512_dpbf16_ps(sums, (__m512bh)inputs, (__m512bh)weights);
#elif BITS == 16 && defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
    sums = (Floats)vbfdotq_f32((float32x4_t)sums, (bfloat16x8_t)inputs, (bfloat16x8_t)weights);
#elif BITS == 16
    sums += (Floats)(inputs << 16) * (Floats)(weights << 16);
    sums += (Floats)(inputs & 0xffff0000) * (Floats)(weights & 0xffff0000);
#elif defined(__AVX512VNNI__)
    sums = (Ints)_mm512_dpbusd_epi32((Register)sums, (Register)inputs, (Register)weights);
#elif defined(VNNI)
    sums = (Ints)_mm256_dpbusd_avx_epi32((Register)sums, (Register)inputs, (Register)weights);
#elif defined(PAIRS_OF_BYTES)
    Ints terms = (Ints)X86(madd_epi16)(X86(maddubs_epi16)((Register)inputs, (Register)weights), X86(set1_epi16)(1));
    sums += terms;
#elif defined(__ARM_FEATURE_DOTPROD)
    sums = (Ints)vdotq_s32((int32x4_t)sums, (int8x16_t)inputs, (int8x16_t)weights);
#else
    UNROLLED for (int shift = 0; shift < 32; shift += 8)
        sums += ((Ints)(inputs << shift) >> 24) * ((Ints)(weights << shift) >> 24);
#endif
    return sums;
}

#if defined(__AVX512BW__) || (defined(__AVX2__) && !defined(__AVX512F__))
#define PAIRS_OF_SHORTS
#define SHORT_VECTORS (LANES == 16 ? 3 : 2)  // without VNNI, a product needs a register of its own

INLINE Ints dot_shorts(Ints sums, Words a, Words b) {
#if defined(__AVX512VNNI__)
    return (Ints)_mm512_dpwssd_epi32((Register)sums, (Register)a, (Register)b);
#elif defined(VNNI)
    return (Ints)_mm256_dpwssd_avx_epi32((Register)sums, (Register)a, (Register)b);
#else
    return sums + (Ints)X86(madd_epi16)((Register)a, (Register)b);
#endif
}
#endif

INLINE void pause_briefly(void) {
#if defined(__x86_64__)
    _mm_pause();
#endif
}

INLINE Floats larger(Floats a, Floats b) {
#if defined(X86)
    return X86(max_ps)(a, b);
#elif defined(__aarch64__)
    return vmaxq_f32(a, b);
#else
    return choose(a > b, a, b);
#endif
}

INLINE Floats smaller(Floats a, Floats b) {
#if defined(X86)
    return X86(min_ps)(a, b);
#elif defined(__aarch64__)
    return vminq_f32(a, b);
#else
    return choose(a < b, a, b);
#endif
}

INLINE Floats magnitude(Floats values) { return (Floats)((Words)values & 0x7fffffff); }

INLINE Floats larger_magnitude(Floats a, Floats b) {
#if defined(__AVX512DQ__)
    return _mm512_range_ps(a, b, 11);
#else
    return larger(magnitude(a), magnitude(b));
#endif
}

#define ROUNDER 12582912.0f  // so large that adding it leaves a rounded integer in the low bits

INLINE Floats polynomial(Floats x, const float *terms, int count) {
    Floats value = all(terms[0]);
    UNROLLED for (int i = 1; i < count; i++) value = value * x + terms[i];
    return value;
}

// 2^x, for x from -120 to 0. It is within 1e-7 in fp32, and else within 1e-4.
INLINE Floats power_of_two(Floats x) {
#if BITS == 32
    const float terms[] = {0.00132764872f, 0.00967554668f, 0.0555071328f, 0.240221196f, 0.693146967f, 1.00000007f};
#else
    const float terms[] = {0.0551717675f, 0.242611579f, 0.693261009f, 0.999928047f};
#endif
    Floats shifted = x + ROUNDER, whole = shifted - ROUNDER;
    Floats near_one = polynomial(x - whole, terms, sizeof terms / sizeof *terms);
#if defined(__AVX512F__)
    return _mm512_scalef_ps(near_one, whole);
#else
    return (Floats)((Words)near_one + ((Words)shifted << 23));
#endif
}

#if LANES == 16
#define ALTERNATE(h) h, h + 16, h + 1, h + 17, h + 2, h + 18, h + 3, h + 19, h + 4, h + 20, h + 5, h + 21, h + 6, h + 22, h + 7, h + 23
#elif LANES == 8
#define ALTERNATE(h) h, h + 8, h + 1, h + 9, h + 2, h + 10, h + 3, h + 11
#else
#define ALTERNATE(h) h, h + 4, h + 1, h + 5
#endif

// Half of the lanes of `a` and of `b` in turn, from lane `first`.
#if defined(__clang__)
#define ZIP(a, b, first) __builtin_shufflevector(a, b, ALTERNATE(first))
#else
#define ZIP(a, b, first) __builtin_shuffle(a, b, (Ints){ALTERNATE(first)})
#endif

INLINE void transpose(Floats rows[LANES]) {
    UNROLLED for (int done = 1; done < LANES; done *= 2) {
        Floats zipped[LANES];
        UNROLLED for (int i = 0; i < LANES / 2; i++) {
            zipped[2 * i] = ZIP(rows[i], rows[i + LANES / 2], 0);
            zipped[2 * i + 1] = ZIP(rows[i], rows[i + LANES / 2], LANES / 2);
        }
        UNROLLED for (int i = 0; i < LANES; i++) rows[i] = zipped[i];
    }
}

// Lane i of the result is the largest lane of rows[i]. `rows` is overwritten.
INLINE Floats largest_of_each(Floats rows[LANES]) {
    UNROLLED for (int half = LANES / 2; half > 0; half /= 2)
        UNROLLED for (int i = 0; i < half; i++)
            rows[i] = larger(ZIP(rows[i], rows[i + half], 0), ZIP(rows[i], rows[i + half], LANES / 2));
    return rows[0];
}
