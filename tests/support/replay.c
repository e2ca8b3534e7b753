// Runs one batch through the encoder. encoders.py sends a copy of each block of memory that the
// call can reach. Each gets an allocation of its own, so that the sanitizers see its ends.
// Without any input, it prints the geometry.
#include <stdio.h>
#include <stdlib.h>

#include "encoder.h"

extern const long encoder_geometry[7];
void *workspace_open(const Encoder *, long threads, long longest);
void workspace_close(void *);
bool encoder_forward(const Encoder *, const void *, const Batch *);

enum { MODEL, BATCH, LAYERS, OUTPUTS };  // the first three hold pointers

int main(void) {
    struct { long threads, longest, blocks; } run;
    if (fread(&run, sizeof run, 1, stdin) != 1) return fwrite(encoder_geometry, sizeof encoder_geometry, 1, stdout) != 1;
    struct { long address, bytes; } was[run.blocks];
    void *now[run.blocks];
    for (long b = 0; b < run.blocks; b++) {
        if (fread(&was[b], sizeof *was, 1, stdin) != 1) return 1;
        now[b] = malloc(was[b].bytes);
        if (fread(now[b], was[b].bytes, 1, stdin) != 1) return 1;
    }
    for (long b = MODEL; b <= LAYERS; b++)
        for (long *word = now[b], i = 0; i < was[b].bytes / 8; i++)
            for (long other = 0; other < run.blocks; other++)
                if (word[i] == was[other].address) {
                    word[i] = (long)now[other];
                    break;
                }
    void *workspace = workspace_open(now[MODEL], run.threads, run.longest);
    if (!encoder_forward(now[MODEL], workspace, now[BATCH])) return 1;
    fwrite(now[OUTPUTS], was[OUTPUTS].bytes, 1, stdout);
    workspace_close(workspace);
    for (long b = 0; b < run.blocks; b++) free(now[b]);
}
