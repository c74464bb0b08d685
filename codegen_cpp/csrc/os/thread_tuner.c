/* Finding, by trial, how many threads a graph's short loops should get.
 *
 * No estimate can tell. If one loop runs along rows and the next along columns, or on one thread,
 * the data moves between caches at each step, and what that costs differs tenfold between machines.
 * So we time the whole program, serial parts included, in windows that begin and end at one kernel.
 * Now and then one window tries another limit, which takes over if it wins; a lower one must win
 * twice. Results do not depend on the threads that compute them.
 *
 * Where other processes want the cores, a worker now and then loses its own for many windows. The
 * caller then waits for its chunk, or does its share as well. A trial is too short to judge that,
 * so such time is added up apart, and makes us retreat to half the threads. Two processes that both
 * do so end up with cores of their own, and the one that tries for more gives way first.
 *
 * A loop outside any time loop is too rare for trials, and gets threads by its estimated work. The
 * estimate knows nothing of cache misses, so we also remember which of them took long.
 */
#include "../runtime.h"

#define WINDOW_NANOSECONDS 300000
#define SETTLING_NANOSECONDS 100000 /* for data to reach other caches */
#define WAKING_NANOSECONDS 400000   /* for more threads to be at work, too */
#define FIRST_REST 4                /* windows */
#define REST_BETWEEN_WINS 8         /* so that one disturbance does not decide both */
#define LONGEST_REST 2048
#define LONGEST_LIMITED_REST 256 /* a wrong limit can cost far more than a wrong lack of one */
#define SHORTEST_STALL 500000 /* nanoseconds, as are the next two */
#define LONGEST_STALL 3000000 /* that counts, so that one pause of the machine decides nothing */
#define MOST_STALLED 6000000  /* beyond a quarter of the time */
#define CALM_LOOPS 32 /* before a stall: a wait that comes more often is that for uneven work */
#define FIRST_RETREAT 64 /* windows; each further one is twice as long */
#define MOST_RETREATS 2  /* that lengthen the next, since the other work may be over by then */
#define PROBATION 4500000 /* nanoseconds that count as stalled on coming back from a retreat */

#define HEAVY_NANOSECONDS 40000 /* which repay waking every worker */
#define LIGHT_NANOSECONDS 6000
#define HEAVY_WEIGHT 2 /* so that the page faults of one run do not decide */

enum { HALF, DOUBLE, ONE, ALL, TURNS };
enum { RESTING, SETTLING, TRYING };

static int lowest_level(int threads) { return 31 - __builtin_clz((unsigned)threads); }

int fj_tuner_limit(ThreadTuner *tuner, int threads) {
    if (tuner->threads != threads) *tuner = (ThreadTuner){.threads = threads, .rival = 1};
    return threads >> (tuner->phase == RESTING ? tuner->level : tuner->rival);
}

/* From this turn on. Returns whether the turns have come round to the first again. */
static int choose_rival(ThreadTuner *tuner, int turn, int threads) {
    int level = tuner->level, lowest = lowest_level(threads);
    int rivals[] = {[HALF] = level + 1, [DOUBLE] = level - 1, [ONE] = lowest, [ALL] = 0};
    int is_new[] = {level < lowest, level > 0, level + 1 < lowest, level > 1};
    while (!is_new[turn % TURNS]) turn++;
    tuner->turn = (int8_t)(turn % TURNS);
    tuner->rival = (int8_t)rivals[turn % TURNS];
    return turn >= TURNS;
}

/* Noise only ever slows a window, so the better of the last two is the one to beat. */
static double usual_rate(const ThreadTuner *tuner) {
    return tuner->rates[0] > tuner->rates[1] ? tuner->rates[0] : tuner->rates[1];
}

static void judge(ThreadTuner *tuner, double rate, int threads) {
    int is_higher = tuner->rival < tuner->level;
    int wins = rate > usual_rate(tuner) * (is_higher ? 1.0 : 1.1);
    int takes_over = wins && (is_higher || tuner->has_won);
    tuner->has_won = wins && !takes_over;
    tuner->phase = RESTING;
    tuner->windows = tuner->has_won ? -REST_BETWEEN_WINS : 0;
    if (takes_over) {
        if (is_higher && tuner->retreats) tuner->stalled = PROBATION;
        tuner->level = tuner->rival;
        tuner->rest = 0;
        choose_rival(tuner, is_higher ? DOUBLE : HALF, threads);
    } else if (!wins && choose_rival(tuner, tuner->turn + 1, threads)) {
        int longest = tuner->level ? LONGEST_LIMITED_REST : LONGEST_REST;
        tuner->rest = 4 * tuner->rest + 32 < longest ? 4 * tuner->rest + 32 : longest;
        tuner->windows = -tuner->rest;
        if (tuner->rest > LONGEST_LIMITED_REST) tuner->retreats = 0;
    }
}

static void count_stall(ThreadTuner *tuner, int64_t nanoseconds) {
    tuner->stalled += nanoseconds < LONGEST_STALL ? nanoseconds : LONGEST_STALL;
    if (tuner->stalled < MOST_STALLED || tuner->level == lowest_level(tuner->threads)) return;
    int retreats = tuner->retreats;
    *tuner = (ThreadTuner){.threads = tuner->threads,
                           .level = (int8_t)(tuner->level + 1),
                           .retreats = (int8_t)(retreats + (retreats < MOST_RETREATS)),
                           .rest = LONGEST_LIMITED_REST,
                           .windows = -(FIRST_RETREAT << retreats)};
    choose_rival(tuner, DOUBLE, tuner->threads);
}

void fj_tuner_note_delay(ThreadTuner *tuner, int64_t waited, bool has_absentees) {
    int is_long = waited >= SHORTEST_STALL, is_rare = tuner->calm == CALM_LOOPS;
    tuner->calm = is_long ? 0 : tuner->calm + !is_rare;
    tuner->has_absentees |= has_absentees;
    if (is_long && is_rare) count_stall(tuner, waited);
}

bool fj_tuner_is_heavy(const ThreadTuner *tuner, int loop) {
    return tuner->weights[loop] >= HEAVY_WEIGHT;
}

void fj_tuner_weigh(ThreadTuner *tuner, int loop, int64_t nanoseconds) {
    int8_t *weight = &tuner->weights[loop];
    if (nanoseconds >= HEAVY_NANOSECONDS && *weight < HEAVY_WEIGHT) ++*weight;
    if (nanoseconds < LIGHT_NANOSECONDS) *weight = 0;
}

void fj_tuner_note(ThreadTuner *tuner, Kernel kernel, double cycles, int64_t nanoseconds,
                   int threads) {
    if (tuner->has_absentees) count_stall(tuner, nanoseconds);
    tuner->has_absentees = 0;
    tuner->cycles += cycles;
    tuner->nanoseconds += nanoseconds;
    tuner->stalled = tuner->stalled > nanoseconds / 4 ? tuner->stalled - nanoseconds / 4 : 0;
    int64_t shortest = tuner->phase == RESTING ? WINDOW_NANOSECONDS : SETTLING_NANOSECONDS;
    if (tuner->phase == SETTLING && tuner->rival < tuner->level) shortest = WAKING_NANOSECONDS;
    if (tuner->nanoseconds < shortest) return;
    double rate = tuner->cycles / (double)tuner->nanoseconds;
    /* With too few threads a whole window could take many times as long as usual. */
    int is_hopeless =
        tuner->phase != RESTING && tuner->rival > tuner->level && rate < 0.7 * usual_rate(tuner);
    int is_whole = kernel == tuner->marker &&
                   (tuner->phase == SETTLING || tuner->nanoseconds >= WINDOW_NANOSECONDS);
    /* The program may have left the loop that the marker is in. */
    int is_lost = !tuner->marker || tuner->nanoseconds > 16 * WINDOW_NANOSECONDS;
    if (!is_whole && !is_lost && !is_hopeless) return;
    tuner->marker = kernel;
    tuner->cycles = 0;
    tuner->nanoseconds = 0;
    if (is_hopeless || tuner->phase == TRYING) {
        judge(tuner, is_whole ? rate : 0, threads);
    } else if (tuner->phase == SETTLING) {
        tuner->phase = TRYING;
    } else {
        tuner->rates[1] = tuner->rates[0];
        tuner->rates[0] = rate;
        if (++tuner->windows >= FIRST_REST) tuner->phase = SETTLING;
    }
}
