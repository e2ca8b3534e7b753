// The loop over the layers, its memory, and how the threads share a batch.
//
// A batch is cut into chunks of whole rows, small enough for a core's cache. Where there are enough
// of them, each thread takes chunks of its own, and never waits. Otherwise the threads work on each
// chunk as a team: each reads its share of the weights, and all wait after every step.
#include <math.h>
#include <omp.h>
#include <stdlib.h>

#include "barrier.h"
#include "encoder.h"

#define CHUNK_TOKENS 96         // on average
#define MOST_PART_TOKENS 128    // of a chunk, that go through the feed-forward layers together
#define FEWEST_TOKENS_ALONE 32  // with fewer, a thread would wait for the weights
#define MOST_IMBALANCE 1.1

typedef struct {
    float *hidden, *context;  // (tokens, their width)
    Inputs narrow, wide;
    float *sums, *scores, *normalised;  // these three are never shared with a team
} Buffers;

typedef struct {
    long threads, tokens;
    Buffers buffers[];  // of each thread
} Workspace;

typedef struct {
    const Encoder *model;
    Buffers memory;
    long rank, size;  // in the team
    Barrier *barrier;
} Worker;

// A stride is one vector more than its width, since a power of two would use few of the cache's sets.
INLINE long hidden_stride(const Encoder *e) { return pieces(e->width, GROUP) * GROUP + LANES; }
INLINE long context_stride(const Encoder *e) { return e->heads * e->head_size + LANES; }
INLINE long qkv_stride(const Encoder *e) { return 3 * e->heads_together * e->head_size + LANES; }

#define EACH_OWN(i, count, w) \
    for (long i = (count) * (w)->rank / (w)->size, end = (count) * ((w)->rank + 1) / (w)->size; i < end; i++)

static void wait_for_team(const Worker *w) {
    if (w->size > 1) wait_at(w->barrier, w->size);
}

static void normalise(float *to, const float *values, const Norm *norm, const Encoder *e) {
    const long whole = e->width / LANES * LANES;
    Floats sums = {0}, squares = {0};
    for (long i = 0; i < e->width; i += LANES) sums += load(values + i);
    const float mean = sum_lanes(sums) / e->width;
    for (long i = 0; i < whole; i += LANES) squares += (load(values + i) - mean) * (load(values + i) - mean);
    float total = sum_lanes(squares);
    for (long i = whole; i < e->width; i++) total += (values[i] - mean) * (values[i] - mean);
    const float scale = 1 / sqrtf(total / e->width + e->epsilon);
    for (long i = 0; i < e->width; i += LANES)
        store(to + i, (load(values + i) - mean) * scale * load(norm->gain + i) + load(norm->bias + i));
}

// Makes `values` the inputs of `next`, after a layer norm if there is one.
static void pass_on(const Worker *w, float *values, long stride, long tokens, const Norm *norm, const Linear *next) {
    const Encoder *e = w->model;
    const bool keeps_values = e->norms_first && norm && norm != &e->after_embedding && next;
    const long end = tokens * (w->rank + 1) / w->size;
    for (long first = tokens * w->rank / w->size; first < end; first += LANES) {
        const long count = least(LANES, end - first);
        float *inputs = keeps_values ? w->memory.normalised : values + first * stride;
        for (long t = 0; norm && t < count; t++) normalise(inputs + t * stride, values + (first + t) * stride, norm, e);
        for (long group = 0; next && group < next->groups; group++)
            convert_inputs(from_token(w->memory.narrow, first), next, group, inputs + group * GROUP, stride, count);
    }
    wait_for_team(w);
}

static void embed(const Worker *w, const Batch *batch, long first, long tokens) {
    const Encoder *e = w->model;
    EACH_OWN(t, tokens, w) {
        const float *word = e->word_table + batch->ids[first + t] * e->width;
        const float *position = e->position_table + batch->positions[first + t] * e->width;
        const float *segment = e->segment_table + batch->segments[first + t] * e->width;
        float *hidden = w->memory.hidden + t * hidden_stride(e);
        memset(hidden + e->width, 0, sizeof(float) * (hidden_stride(e) - e->width));
        for (long i = 0, left = e->width; left > 0; i += LANES, left -= LANES)
            store(hidden + i, load_some(word + i, left) + load_some(segment + i, left) + load_some(position + i, left));
    }
}

// Turns each pair of a query's or a key's numbers, one from either half, by its token's angle.
static void rotate(float *qkv, long stride, const float *rotary, long tokens, long size) {
    for (long t = 0, half = size / 2; t < tokens; t++, qkv += stride, rotary += size)
        for (float *values = qkv; values < qkv + 2 * size; values += size)
            for (long i = 0; i < half; i += LANES) {
                const Floats x = load(values + i), y = load(values + half + i);
                const Floats cosine = load(rotary + i), sine = load(rotary + half + i);
                store(values + i, x * cosine - y * sine), store(values + half + i, y * cosine + x * sine);
            }
}

// A few heads at a time, so that their queries, keys and values never leave the cache.
static void attention(const Worker *w, const Layer *layer, const int32_t *starts, long rows, bool first_only) {
    const Encoder *e = w->model;
    const long tokens = starts[rows] - starts[0], stride = qkv_stride(e), strips = stride / STRIP;
    EACH_OWN(part, e->heads / e->heads_together, w) {
        for (long s = 0; s < strips; s++)
            project(w->memory.sums + s * STRIP, stride, w->memory.narrow, tokens, &layer->qkv, part * strips + s);
        for (long row = 0; row < rows; row++)
            for (long own = 0, h = part * e->heads_together; own < e->heads_together; own++, h++) {
                const long start = starts[row] - starts[0], length = starts[row + 1] - starts[row];
                const float *bias = e->distance_bias ? e->distance_bias + h * (2 * e->positions + QUERIES) + e->positions : NULL;
                float *qkv = w->memory.sums + start * stride + 3 * own * e->head_size;
                const Head head = {qkv, stride, e->head_size, length, bias, length > layer->window + 1 ? layer->window : 0};
                if (layer->rotary) rotate(qkv, stride, layer->rotary, length, e->head_size);
                float *out = w->memory.context + (first_only ? row : start) * context_stride(e) + h * e->head_size;
                const long queries = first_only ? 1 : length;
                if (!attend_in_int16(out, context_stride(e), &head, queries, w->memory.scores))
                    attend(out, context_stride(e), &head, queries, w->memory.scores);
            }
    }
    wait_for_team(w);
}

// The rest of a layer, which treats each token alone.
static void feed_forward(const Worker *w, const Layer *layer, long first, long tokens) {
    const Buffers *b = &w->memory;
    const long stride = hidden_stride(w->model);
    float *hidden = b->hidden + first * stride;
    pass_on(w, b->context + first * context_stride(w->model), context_stride(w->model), tokens, NULL, &layer->out);
    EACH_OWN(s, layer->out.strips, w) project_and_add(hidden, stride, b->narrow, tokens, &layer->out, s, b->sums);
    wait_for_team(w);
    pass_on(w, hidden, stride, tokens, &layer->after_attention, &layer->up);
    EACH_OWN(g, layer->down.groups, w) project_and_gelu(b->wide, &layer->down, b->narrow, tokens, &layer->up, g, w->model->gated, b->sums);
    wait_for_team(w);
    EACH_OWN(s, layer->down.strips, w) project_and_add(hidden, stride, b->wide, tokens, &layer->down, s, b->sums);
    wait_for_team(w);
}

// `means` is (rows, width), for all rows of the batch.
static void write_means(const Worker *w, const Batch *batch, long first, long rows, float *means) {
    const long width = w->model->width, stride = hidden_stride(w->model);
    EACH_OWN(r, rows, w) {
        const long start = batch->starts[first + r], length = batch->starts[first + r + 1] - start;
        const float *hidden = w->memory.hidden + (start - batch->starts[first]) * stride;
        for (long i = 0; i < width; i += LANES) {
            Floats sums = {0};
            long count = 0;
            for (long t = 0; t < length; t++)
                if (batch->pooled[start + t]) sums += load(hidden + t * stride + i), count++;
            store_some(means + (first + r) * width + i, sums / (float)greatest(count, 1), width - i);
        }
    }
}

INLINE bool is_wanted(const Batch *batch, long layer) { return layer < 63 && batch->middle_layers >> layer & 1; }

static void write_states(const Worker *w, const Batch *batch, long first, long rows) {
    const long width = w->model->width, stride = hidden_stride(w->model);
    const bool every = batch->output == EVERY_TOKEN;
    float *out = batch->outputs + (every ? batch->starts[first] : first) * width;
    EACH_OWN(t, every ? batch->starts[first + rows] - batch->starts[first] : rows, w)
        memcpy(out + t * width, w->memory.hidden + t * stride, sizeof(float) * width);
}

static void run_chunk(Worker w, const Batch *batch, long first, long rows) {
    const Encoder *e = w.model;
    const int32_t *starts = batch->starts + first;
    const long stride = hidden_stride(e);
    long tokens = starts[rows] - starts[0];
    const Norm *norm = &e->after_embedding;  // each is applied on the way into the next step
    float *means = batch->outputs + (batch->output == EVERY_TOKEN ? batch->starts[batch->rows] : batch->rows) * e->width;
    embed(&w, batch, starts[0], tokens);
    for (const Layer *layer = e->layers; layer < e->layers + e->depth; layer++) {
        const bool first_only = batch->output == FIRST_TOKEN && layer == e->layers + e->depth - 1;
        w.memory.narrow.tokens = tokens;
        pass_on(&w, w.memory.hidden, stride, tokens, norm, &layer->qkv);
        if (is_wanted(batch, layer - e->layers)) write_means(&w, batch, first, rows, means), means += batch->rows * e->width;
        attention(&w, layer, starts, rows, first_only);
        for (long r = 1; first_only && w.rank == 0 && r < rows; r++)
            memmove(w.memory.hidden + r * stride, w.memory.hidden + (starts[r] - starts[0]) * stride, sizeof(float) * stride);
        tokens = first_only ? rows : tokens;
        for (long parts = pieces(tokens, MOST_PART_TOKENS), part = 0; part < parts; part++) {
            const long start = tokens * part / parts, count = tokens * (part + 1) / parts - start;
            w.memory.narrow.tokens = w.memory.wide.tokens = count;
            feed_forward(&w, layer, start, count);
        }
        norm = &layer->after_feedforward;
    }
    pass_on(&w, w.memory.hidden, stride, tokens, norm, NULL);
    if (batch->output == MEAN) write_means(&w, batch, first, rows, batch->outputs);
    else write_states(&w, batch, first, rows);
    wait_for_team(&w);
}

// The first row of chunk `n`, of `chunks` that have about as many tokens each. A chunk may be empty.
static long chunk_start(const Batch *batch, long n, long chunks) {
    const long goal = batch->starts[batch->rows] * n / chunks;
    long low = 0, high = batch->rows;
    while (low < high) {  // the first row whose middle lies beyond the goal
        const long row = (low + high) / 2;
        if ((long)batch->starts[row] + batch->starts[row + 1] > 2 * goal) high = row;
        else low = row + 1;
    }
    return low;
}

static long chunk_tokens(const Batch *batch, long n, long chunks) {
    return batch->starts[chunk_start(batch, n + 1, chunks)] - batch->starts[chunk_start(batch, n, chunks)];
}

// Whether the threads would finish at about the same time, if each took the next chunk when free.
static bool is_balanced(const Batch *batch, long chunks, long threads) {
    long loads[threads], most = 0;
    memset(loads, 0, sizeof loads);
    for (long n = 0; n < chunks; n++) {
        long idlest = 0;
        for (long t = 1; t < threads; t++) idlest = loads[t] < loads[idlest] ? t : idlest;
        most = greatest(most, loads[idlest] += chunk_tokens(batch, n, chunks));
    }
    return most * threads <= MOST_IMBALANCE * batch->starts[batch->rows];
}

static bool within(const int32_t *values, long count, long limit) {
    for (long i = 0; i < count; i++)
        if (values[i] < 0 || values[i] >= limit) return false;
    return true;
}

static bool fits(const Encoder *e, const Workspace *space, const Batch *batch) {
    for (long row = 0; row < batch->rows; row++) {
        const long length = batch->starts[row + 1] - batch->starts[row];
        if (length < 1 || length > e->positions || length + CHUNK_TOKENS > space->tokens) return false;
    }
    const long tokens = batch->starts[batch->rows];
    return within(batch->ids, tokens, e->vocabulary) && within(batch->positions, tokens, e->positions) &&
           within(batch->segments, tokens, e->segments);
}

// False if a row is empty or too long, or an index is outside its table.
bool encoder_forward(const Encoder *e, const Workspace *space, const Batch *batch) {
    if (!fits(e, space, batch)) return false;
    const long tokens = batch->starts[batch->rows], threads = space->threads;
    const long rounds = pieces(tokens, CHUNK_TOKENS * threads);
    const bool alone = tokens >= FEWEST_TOKENS_ALONE * threads && is_balanced(batch, rounds * threads, threads);
    const long chunks = alone ? rounds * threads : pieces(tokens, CHUNK_TOKENS);
    long taken = 0;
    Barrier barrier = NEW_BARRIER;
#pragma omp parallel num_threads(threads)
    {
        const long rank = omp_get_thread_num();
        const Buffers own = space->buffers[rank];
        Worker w = {e, alone ? own : space->buffers[0], alone ? 0 : rank, alone ? 1 : omp_get_num_threads(), &barrier};
        w.memory.sums = own.sums, w.memory.scores = own.scores, w.memory.normalised = own.normalised;
        for (long turn = 0;; turn++) {
            const long n = alone ? __atomic_fetch_add(&taken, 1, __ATOMIC_RELAXED) : turn;
            if (n >= chunks) break;
            const long first = chunk_start(batch, n, chunks), rows = chunk_start(batch, n + 1, chunks) - first;
            if (rows) run_chunk(w, batch, first, rows);
        }
    }
    return true;
}

// Pages that are never used take no memory.
static void *words(long count, bool *enough) {
    void *memory = aligned_alloc(64, pieces(count, 16) * 64);
    *enough = *enough && memory;
    return memory;
}

void workspace_close(Workspace *space) {
    for (Buffers *b = space->buffers; b < space->buffers + space->threads; b++) {
        void *all[] = {b->hidden, b->context, b->narrow.words, b->narrow.scales, b->wide.words, b->wide.scales, b->sums, b->scores, b->normalised};
        for (size_t i = 0; i < sizeof all / sizeof *all; i++) free(all[i]);
    }
    free(space);
}

// For batches of any size, whose rows have up to `longest` tokens. NULL if memory ran out.
Workspace *workspace_open(const Encoder *e, long threads, long longest) {
    Workspace *space = malloc(sizeof(Workspace) + threads * sizeof(Buffers));
    if (!space) return NULL;
    const long tokens = CHUNK_TOKENS + longest;
    const long narrow = greatest(e->layers->qkv.groups, e->layers->out.groups) * tokens;
    const long wide = e->layers->down.groups * MOST_PART_TOKENS;
    bool enough = true;
    space->threads = threads, space->tokens = tokens;
    for (long t = 0; t < threads; t++)
        space->buffers[t] = (Buffers){
            .hidden = words(tokens * hidden_stride(e), &enough),
            .context = words(tokens * context_stride(e), &enough),
            .narrow = {words(narrow * WORDS, &enough), words(narrow, &enough), 0},
            .wide = {words(wide * WORDS, &enough), words(wide, &enough), 0},
            .sums = words((tokens + SPARE_TOKENS) * greatest(qkv_stride(e), 2 * GROUP + LANES), &enough),
            .scores = words(attention_scratch(e->head_size, longest), &enough),
            .normalised = words(LANES * hidden_stride(e), &enough),
        };
    for (long t = 0; enough && t < threads; t++) memset(space->buffers[t].normalised, 0, sizeof(float) * LANES * hidden_stride(e));
    if (enough) return space;
    workspace_close(space);
    return NULL;
}

// What the layout of the weights depends on, in the order of encoder_weights.py's `Geometry`.
const long encoder_geometry[] = {BITS, GROUP, STRIP, PANEL, LANES, QUERIES, INPUT_OFFSET};
