/* Many draws from PCG64 on all the threads, in exactly NumPy's stream.
 *
 * The generator can jump ahead by any number of words. A uniform value takes one word, but a normal
 * one now and then takes more, so nobody knows where the thousandth begins. The words are therefore
 * cut into segments, and each is read as if a value began at its first. That guess is checked
 * against where the segment before it ended, and the values are then moved together.
 *
 * None of this is turned on until it has been seen to agree with NumPy's own functions.
 */
#include "pcg.h"

#include <string.h>

#define SEGMENTS 64
#define FEWEST_SHARED 8192    /* normal values that repay the threads */
#define ROUND_WORDS (1 << 17) /* at most, which bounds the scratch memory */
#define WORD_CYCLES 10

PcgFacts fj_pcg;

static Wide pcg_advanced(const Pcg *pcg, uint64_t steps) {
    Wide state = reordered(pcg->state), factor = MULTIPLIER, addend = reordered(pcg->increment);
    for (; steps; steps >>= 1, addend *= factor + 1, factor *= factor)
        if (steps & 1) state = state * factor + addend;
    return state;
}

/* Uniform values */

typedef struct {
    const Pcg *pcg;
    const Scaling *scaling;
    double *out;
} Uniform;

/* Each value takes one step, so a thread can jump to where its chunk begins. */
static void fill_uniform(Context *context, void *arguments, int64_t begin, int64_t end,
                         void *unused) {
    (void)context, (void)unused;
    const Uniform job = *(Uniform *)arguments;
    Wide state = pcg_advanced(job.pcg, (uint64_t)begin), increment = reordered(job.pcg->increment);
    for (int64_t k = begin; k < end; k++) {
        state = state * MULTIPLIER + increment;
        job.out[k] = to_unit(state);
    }
    rescale(job.scaling, end - begin, job.out + begin);
}

int fj_draw_uniforms(Context *context, bitgen_t *bits, const Scaling *scaling, int64_t count,
                     double *out) {
    Pcg *pcg = *(Pcg **)bits->state;
    Uniform job = {pcg, scaling, out};
    if (fj_launch(context, fill_uniform, &job, count, 64, 1, 1, NULL, 0) < 0) return 1;
    pcg->state = reordered(pcg_advanced(pcg, (uint64_t)count));
    return 0;
}

/* Normal values */

/* A generator for NumPy's function that counts the words which it gives. */
typedef struct {
    Wide state, increment;
    int64_t words;
} Counted;

static Wide counted_step(Counted *counted) {
    counted->words++;
    return counted->state = counted->state * MULTIPLIER + counted->increment;
}

static uint64_t counted_bits(void *counted) { return pcg_output(counted_step(counted)); }
static double counted_double(void *counted) { return to_unit(counted_step(counted)); }

typedef struct {
    int64_t values, overrun; /* that begin in it, and the last one's words beyond its end */
    int64_t simple;          /* values at its start that take one word each */
    int64_t skipped, place;  /* of those, the ones that were no values; and where the rest go */
} Segment;

typedef struct {
    Pcg pcg;
    int64_t length; /* of a segment, in words */
    const Scaling *scaling;
    double *scratch, *out;
    Segment segments[SEGMENTS];
} Round;

static Segment read_segment(const Round *round, int64_t number) {
    int64_t length = round->length, simple = length, count = 0, word = 0;
    double *values = round->scratch + number * length;
    Wide state = pcg_advanced(&round->pcg, (uint64_t)(number * length));
    const Wide increment = reordered(round->pcg.increment);
    for (; word < length; count++) {
        Wide next = state * MULTIPLIER + increment;
        if (FJ_LIKELY(is_normal_at_once(next, &values[count]))) {
            state = next, word++;
            continue;
        }
        if (count < simple) simple = count;
        Counted counted = {state, increment, word};
        values[count] =
            fj_pcg.normal(&(bitgen_t){&counted, counted_bits, NULL, counted_double, counted_bits});
        state = counted.state, word = counted.words;
    }
    return (Segment){.values = count, .overrun = word - length, .simple = simple};
}

static void read_segments(Context *context, void *data, int64_t begin, int64_t end, void *unused) {
    (void)context, (void)unused;
    Round *round = data;
    for (; begin < end; begin++) round->segments[begin] = read_segment(round, begin);
}

static void move_segments(Context *context, void *data, int64_t begin, int64_t end, void *unused) {
    (void)context, (void)unused;
    const Round *round = data;
    for (; begin < end; begin++) {
        const Segment *segment = &round->segments[begin];
        int64_t count = segment->values - segment->skipped;
        const double *values = round->scratch + begin * round->length + segment->skipped;
        memcpy(round->out + segment->place, values, (size_t)count * sizeof *values);
        rescale(round->scaling, count, round->out + segment->place);
    }
}

/* Draws at least one value and no more than it has words, and moves the round on past them. A
 * segment is good if the one before it has run over only into simple values. */
static int run_round(Context *context, Round *round) {
    int64_t work = 16 * round->length, good = 0, overrun = 0, place = 0;
    if (fj_launch(context, read_segments, round, SEGMENTS, WORD_CYCLES * work, 1, 1, NULL, 0) < 0)
        return 1;
    for (; good < SEGMENTS && overrun <= round->segments[good].simple; good++) {
        Segment *segment = &round->segments[good];
        segment->skipped = overrun, segment->place = place;
        place += segment->values - overrun;
        overrun = segment->overrun;
    }
    if (fj_launch(context, move_segments, round, good, 2 * work, 1, 1, NULL, 0) < 0) return 1;
    uint64_t words = (uint64_t)(good * round->length + overrun);
    round->pcg.state = reordered(pcg_advanced(&round->pcg, words));
    round->out += place;
    return 0;
}

int fj_draw_normals(Context *context, bitgen_t *bits, const Scaling *scaling, int64_t count,
                    double *out) {
    size_t most = count < ROUND_WORDS ? (size_t)count : ROUND_WORDS;
    bool is_shared = count >= FEWEST_SHARED && context->threads > 1 && !fj_pool_is_busy();
    Buffer *scratch = is_shared ? fj_allocate(most * sizeof *out) : NULL;
    double *end = out + count;
    if (scratch) {
        Pcg *pcg = *(Pcg **)bits->state;
        Round round = {*pcg, .scaling = scaling, .scratch = (double *)fj_data(scratch), .out = out};
        int stops = 0;
        for (int64_t left; !stops && (left = end - round.out) >= FEWEST_SHARED;) {
            round.length = (left < ROUND_WORDS ? left : ROUND_WORDS) / SEGMENTS;
            stops = run_round(context, &round);
        }
        fj_recycle(scratch);
        if (stops) return 1;
        *pcg = round.pcg, out = round.out;
    }
    fill_normal(bits, end - out, out);
    rescale(scaling, end - out, out);
    return 0;
}

/* Learning */

/* The layers are learnt by showing NumPy's function chosen bits, and seeing if it asks for more. */
typedef struct {
    uint64_t first;
    int calls;
} Script;

static uint64_t scripted_bits(void *state) {
    Script *script = state;
    return script->calls++ ? 0 : script->first;
}

static double scripted_double(void *state) {
    ((Script *)state)->calls++;
    return 0.5;
}

static int is_accepted(uint64_t layer, uint64_t fraction, double *value) {
    Script script = {fraction << 9 | layer, 0};
    bitgen_t bits = {&script, scripted_bits, NULL, scripted_double, scripted_bits};
    *value = fj_pcg.normal(&bits);
    return script.calls == 1;
}

PyObject *fj_learn_generator(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *capsule;
    unsigned long long normal;
    if (!PyArg_ParseTuple(args, "OK", &capsule, &normal)) return NULL;
    bitgen_t *bits = PyCapsule_GetPointer(capsule, "BitGenerator");
    if (!bits) return NULL;
    fj_pcg.normal = (double (*)(bitgen_t *))(uintptr_t)normal;
    for (uint64_t layer = 0; layer < 256; layer++) {
        uint64_t low = 0, high = FRACTION_MASK + 1;
        double value;
        while (low < high) {
            uint64_t middle = (low + high) / 2;
            if (is_accepted(layer, middle, &value)) low = middle + 1;
            else high = middle;
        }
        is_accepted(layer, 1, &value);
        fj_pcg.limits[layer] = low;
        fj_pcg.widths[layer] = value, fj_pcg.widths[256 + layer] = -value;
    }
    /* The same draws both ways, from the same state. */
    enum { TRIALS = 2048 };
    double ours[2 * TRIALS];
    Pcg *pcg = *(Pcg **)bits->state, start = *pcg;
    uint64_t first = bits->next_uint64(bits->state);
    fj_pcg.has_high_half_first ^= first != pcg_output(pcg_advanced(&start, 1));
    int agrees = first == pcg_output(pcg_advanced(&start, 1));
    if (agrees) {
        *pcg = start;
        fill_normal(bits, TRIALS, ours);
        fill_uniform(NULL, &(Uniform){pcg, NULL, ours + TRIALS}, 0, TRIALS, NULL);
        *pcg = start;
    }
    for (int k = 0; agrees && k < 2 * TRIALS; k++)
        agrees = ours[k] == (k < TRIALS ? fj_pcg.normal(bits) : bits->next_double(bits->state));
    fj_pcg.next = agrees ? bits->next_uint64 : NULL;
    return PyBool_FromLong(agrees);
}
