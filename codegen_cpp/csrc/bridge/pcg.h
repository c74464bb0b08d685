/* PCG64, NumPy's default generator, with its state in registers. */
#ifndef FRAMEJIT_PCG_H
#define FRAMEJIT_PCG_H

#include "bridge.h"

#include <numpy/random/bitgen.h>

#define MULTIPLIER ((Wide)0x2360ED051FC65DA4 << 64 | 0x4385DF649FCCF645)
#define FRACTION_MASK (((uint64_t)1 << 52) - 1)

typedef struct __attribute__((aligned(8), packed, may_alias)) {
    Wide state, increment;
} Pcg;

typedef struct {
    uint64_t (*next)(void *); /* PCG64's function, by which it is recognised */
    double (*normal)(bitgen_t *);
    /* The ziggurat's layers: a draw below the limit is accepted at once, times the width. */
    uint64_t limits[256];
    double widths[512]; /* the ninth bit is the sign */
    int has_high_half_first; /* as NumPy stores 128 bits where its compiler has no such type */
} PcgFacts;
extern PcgFacts fj_pcg;

/* From NumPy's form to ours, or back. */
static inline Wide reordered(Wide number) {
    return FJ_UNLIKELY(fj_pcg.has_high_half_first) ? number << 64 | number >> 64 : number;
}

static inline uint64_t pcg_output(Wide state) {
    uint64_t folded = (uint64_t)(state >> 64) ^ (uint64_t)state;
    unsigned turn = (unsigned)(state >> 122);
    return folded >> turn | folded << (-turn & 63);
}

static inline double to_unit(Wide state) {
    return (double)(int64_t)(pcg_output(state) >> 11) * 0x1p-53;
}

/* Whether this state's word alone makes a normal value, as all but 0.7% do. */
static inline bool is_normal_at_once(Wide state, double *value) {
    uint64_t drawn = pcg_output(state), fraction = drawn >> 9 & FRACTION_MASK;
    *value = (double)(int64_t)fraction * fj_pcg.widths[drawn & 511];
    return fraction < fj_pcg.limits[drawn & 255];
}

static inline void fill_normal(bitgen_t *bits, int64_t count, double *out) {
    Pcg *pcg = *(Pcg **)bits->state;
    Wide state = reordered(pcg->state), increment = reordered(pcg->increment);
    for (int64_t k = 0; k < count; k++) {
        Wide next = state * MULTIPLIER + increment;
        if (FJ_LIKELY(is_normal_at_once(next, &out[k]))) {
            state = next;
        } else {
            pcg->state = reordered(state);
            out[k] = fj_pcg.normal(bits);
            state = reordered(pcg->state);
        }
    }
    pcg->state = reordered(state);
}

/* What `uniform` and `normal` make of a standard value. */
typedef struct {
    double start, scale;
} Scaling;

static inline void rescale(const Scaling *scaling, int64_t count, double *values) {
    if (!scaling) return;
    const double start = scaling->start, scale = scaling->scale;
    for (int64_t k = 0; k < count; k++) values[k] = start + scale * values[k];
}

/* These use the threads. They return whether to stop, and the generator has then not moved. */
int fj_draw_uniforms(Context *, bitgen_t *, const Scaling *, int64_t count, double *out);
int fj_draw_normals(Context *, bitgen_t *, const Scaling *, int64_t count, double *out);

#endif
