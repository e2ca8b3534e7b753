// The innermost step of a matrix multiplication.
//
// It is the tile of tiled.c, on words of 32 bits that hold one, two or four numbers. The code is
// built for one dtype at a time: BITS is 32, 16 or 8.
#pragma once

#include "instructions.h"

#define GROUP 128                      // inputs that are multiplied in one go; in int8 they share a scale
#define STRIP 64                       // outputs that a thread computes in one go
#define PANEL (PANEL_VECTORS * LANES)  // those of them that fit in the registers
#define PER_WORD (32 / BITS)
#define WORDS (GROUP / PER_WORD)  // of a group
#define TILE_TOKENS 6

typedef struct {
    float *sums;          // (tokens, PANEL)
    const float *before;  // what is added to them: a bias, or the sums of the earlier groups
    long stride, stride_before;
    const uint32_t *inputs;  // (tokens, WORDS)
    const float *scales;     // (tokens); only in int8
    // (WORDS, PANEL). In int8, one more row comes first, which takes INPUT_OFFSET out of the sums.
    const uint32_t *weights;
    uintptr_t ahead;  // memory that is needed later, of which each word fetches `step` bytes
    long step;
} Tile;

extern void (*const TILES[TILE_TOKENS])(const Tile *);  // for one token, for two, and so on
