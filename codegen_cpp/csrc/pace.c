/* Finding, by trial, how many threads a graph's short loops should get.
 *
 * No estimate can tell. If one loop runs along rows and the next along columns, or on one thread,
 * the data moves between caches at each step, and what that costs differs tenfold between machines.
 * So we time the whole program, serial parts included, in windows that begin and end at one kernel.
 * Now and then one window tries another limit, which takes over if it wins; a lower one must win
 * twice. Chunks do not depend on the threads that run them, so neither do results.
 */
#include "runtime.h"

#define WINDOW_NANOSECONDS 300000
#define SETTLING_NANOSECONDS 100000 /* for data to reach other caches */
#define WAKING_NANOSECONDS 1000000  /* for more threads to be at work, too */
#define FIRST_REST 4                /* windows */
#define REST_BETWEEN_WINS 8         /* so that one disturbance does not decide both */
#define LONGEST_REST 2048
#define LONGEST_LIMITED_REST 256 /* a wrong limit can cost far more than a wrong lack of one */

enum { ALL, QUARTER, ONE, LIMITS };
enum { RESTING, SETTLING, TRYING };

static int threads_under(int limit, int threads) {
    return limit == ALL ? threads : limit == QUARTER && threads >= 8 ? threads / 4 : 1;
}

int fj_pace_limit(Pace *pace, int threads) {
    if (pace->threads != threads) *pace = (Pace){.threads = threads};
    return threads_under(pace->phase == RESTING ? pace->limit : pace->rival, threads);
}

/* Returns whether the turn has come round to the first rival again. */
static int next_rival(Pace *pace, int threads) {
    int wrapped = 0;
    do {
        wrapped |= ++pace->rival == LIMITS;
        pace->rival %= LIMITS;
    } while (pace->rival == pace->limit || (pace->rival == QUARTER && threads < 8));
    return wrapped;
}

/* Noise only ever slows a window, so the better of the last two is the one to beat. */
static double usual_rate(const Pace *pace) {
    return pace->rates[0] > pace->rates[1] ? pace->rates[0] : pace->rates[1];
}

static void judge(Pace *pace, double rate, int threads) {
    int is_higher = pace->rival < pace->limit;
    int wins = rate > usual_rate(pace) * (is_higher ? 1.0 : 1.1);
    int takes_over = wins && (is_higher || pace->has_won);
    if (takes_over) {
        pace->limit = pace->rival;
        pace->rest = 0;
    }
    pace->has_won = wins && !takes_over;
    pace->phase = RESTING;
    pace->windows = pace->has_won ? -REST_BETWEEN_WINS : 0;
    if (pace->has_won || !next_rival(pace, threads)) return;
    int longest = pace->limit == ALL ? LONGEST_REST : LONGEST_LIMITED_REST;
    pace->rest = 4 * pace->rest + 32 < longest ? 4 * pace->rest + 32 : longest;
    pace->windows = -pace->rest;
}

void fj_pace_note(Pace *pace, Kernel kernel, double cycles, int64_t nanoseconds, int threads) {
    pace->cycles += cycles;
    pace->nanoseconds += nanoseconds;
    int64_t shortest = pace->phase == RESTING ? WINDOW_NANOSECONDS : SETTLING_NANOSECONDS;
    if (pace->phase == SETTLING && pace->rival < pace->limit) shortest = WAKING_NANOSECONDS;
    if (pace->nanoseconds < shortest) return;
    double rate = pace->cycles / (double)pace->nanoseconds;
    /* With too few threads a whole window could take many times as long as usual. */
    int is_hopeless =
        pace->phase != RESTING && pace->rival > pace->limit && rate < 0.7 * usual_rate(pace);
    int is_whole = kernel == pace->marker &&
                   (pace->phase == SETTLING || pace->nanoseconds >= WINDOW_NANOSECONDS);
    /* The program may have left the loop that the marker is in. */
    int is_lost = !pace->marker || pace->nanoseconds > 16 * WINDOW_NANOSECONDS;
    if (!is_whole && !is_lost && !is_hopeless) return;
    pace->marker = kernel;
    pace->cycles = 0;
    pace->nanoseconds = 0;
    if (is_hopeless || pace->phase == TRYING) {
        judge(pace, is_whole ? rate : 0, threads);
    } else if (pace->phase == SETTLING) {
        pace->phase = TRYING;
    } else {
        pace->rates[1] = pace->rates[0];
        pace->rates[0] = rate;
        if (++pace->windows < FIRST_REST) return;
        if (pace->rival == pace->limit) next_rival(pace, threads);
        pace->phase = SETTLING;
    }
}
