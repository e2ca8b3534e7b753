// The forward pass of a BERT-style or ModernBERT encoder.
//
// kernels/encoder.py mirrors the public structs. kernels/encoder_weights.py pads every size with
// zeros, so that no loop here has a remainder. The order of every sum is fixed by the model alone.
// A row's output therefore depends neither on its batch nor on the number of threads.
#pragma once

#include <stdbool.h>

#include "tile.h"

#define BLOCK ((WORDS + (BITS == 8)) * PANEL)  // words for one group and panel
#define QUERIES (3 * LANES)        // that attend in one go

INLINE long greatest(long a, long b) { return a > b ? a : b; }

typedef struct {
    long groups, strips;
    const uint32_t *words;                  // (strips, groups, panels, BLOCK), as a Tile reads them
    const float *bias;                      // (outputs), divided by the scales
    const float *scales;                    // (outputs); only in int8
    const float *input_gain, *input_shift;  // (inputs); only in int8, where they smooth the inputs
} Linear;

typedef struct {
    const float *gain, *bias;
} Norm;

typedef struct {
    Linear qkv;  // for each head, its queries, keys and values. The queries are scaled for 2^x.
    Linear out, up, down;  // if `up` is gated, the gates of each group of its outputs follow that group
    Norm after_attention, after_feedforward;
    long window;           // the furthest key that a query sees, or 0 for all
    const float *rotary;   // (positions, head size), the cosines and then the sines; or NULL
} Layer;

typedef struct {
    long depth, width, heads, head_size;
    long heads_together;  // the fewest whose queries, keys and values fill whole strips
    long vocabulary, positions, segments;
    long norms_first;  // a layer's norm changes only the inputs of the next step, and not the residual
    long gated;
    float epsilon;
    const float *word_table, *position_table, *segment_table;  // (entries, width), not padded
    const float *distance_bias;  // MPNet's, or NULL: (heads, 2 * positions + QUERIES)
    Norm after_embedding;
    const Layer *layers;
} Encoder;

typedef enum { EVERY_TOKEN, FIRST_TOKEN, MEAN } Output;

typedef struct {
    long rows;
    const int32_t *starts;                             // of each row, and the end of the last
    const int32_t *ids, *positions, *segments, *pooled;  // of each token
    long output;
    long middle_layers;  // bit n asks for each row's mean after n layers
    // (tokens, width) for EVERY_TOKEN, and else (rows, width). Then (rows, width) for each middle layer.
    float *outputs;
} Batch;

// The inputs of a linear layer, in its dtype.
typedef struct {
    uint32_t *words;  // (groups, tokens, WORDS)
    float *scales;    // (groups, tokens); only in int8
    long tokens;
} Inputs;

INLINE Inputs from_token(Inputs in, long token) {
    return (Inputs){in.words + token * WORDS, in.scales + token, in.tokens};
}

// `values` are GROUP of the inputs of `m`, for each of `tokens` tokens.
void convert_inputs(Inputs to, const Linear *m, long group, const float *values, long stride, long tokens);
// These three take one strip of `m`, or for the GELU the strips of one group. `sums` is scratch.
void project(float *out, long stride, Inputs in, long tokens, const Linear *m, long strip);
void project_and_add(float *hidden, long stride, Inputs in, long tokens, const Linear *m, long strip, float *sums);
void project_and_gelu(Inputs to, const Linear *next, Inputs in, long tokens, const Linear *m, long group, bool gated,
                      float *sums);

typedef struct {
    const float *qkv;  // (tokens, stride), with SPARE_TOKENS more that may be read
    long stride, size, tokens;
    const float *distance_bias;  // at a distance of 0, or NULL
    long window;
} Head;

#define SPARE_TOKENS 8
#define BLOCK_KEYS 128  // whose products add up within 32 bits

// Each of these gives the first `queries` rows of one head's output.
void attend(float *out, long stride, const Head *head, long queries, float *scratch);
// False, having done nothing, unless it is faster than `attend` and as accurate as the dtype needs.
bool attend_in_int16(float *out, long stride, const Head *head, long queries, float *scratch);

INLINE long attention_scratch(long size, long tokens) {
    return (2 * size + BLOCK_KEYS + tokens + 2 * SPARE_TOKENS) * QUERIES + (tokens + 2 * SPARE_TOKENS) * size;
}
