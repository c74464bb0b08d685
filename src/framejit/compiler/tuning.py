"""Every number that steers a choice between correct alternatives, with its unit and its reason.

No value here can make a result wrong. A `cost` is in the units of `analysis/cost.py`, about one
vector instruction. Read them as `tuning.NAME`, so that a test or a measurement can change one.
"""

# The cost model

UNKNOWN_SIZE = 256  # elements, for a size that depends on data: enough for vectors, not for threads
UNKNOWN_TRIPS = 16  # iterations, for a loop that nothing bounds
CONSTANT_POWER_COST = 30  # cost, at most: a known exponent needs less than the general `power`
VECTOR_WORK = 2  # 1/16 cycles per cost: two instructions a cycle, on four lanes
SCALAR_WORK = 8  # 1/16 cycles per cost: the same on one lane
CACHE_LINE = 64  # bytes
NEAR_STRIDE = 4  # elements: up to here a vector is a few wide loads, and neighbours share a line

# Abstract ops

MASK_BLOCK = 1024  # elements between two tests for a hit, in a mask of at least four such blocks
EXTREME_BLOCK = 512  # elements that `argmax` reads twice, in a line of at least four such blocks
RUN_OF_KEYS = 128  # keys that are searched for together: more would seldom be close
FEWEST_KEYS = 16  # keys, and a quarter of the table's length, to repay testing whether it is even
# NumPy's vectorised sort beats its partition at any length on most processors, but past this one it
# loses on those with a slow compressing store, by 5 times on Zen 4.
LONGEST_SORTED = 512  # elements of a line whose ranks are wanted
MOST_SELECTED_RANKS = 3  # pairs of ranks for which a quickselect each beats one sort
SHORTEST_SAMPLED = 8192  # elements from which a sample of 1024 repays its own sort

# The dependence test

MAX_COMPARED_PAIRS = 4096  # pairs of accesses to one array that are tested one by one, for time
MAX_SOLVED_PAIRS = 24  # such pairs for which all the axes are solved together
MAX_INEQUALITIES = 64  # of one such system, beyond which it is taken to have a solution

# Polls

SHORT_LOOP_COST = 1 << 17  # cost of a whole loop that ends too soon for anyone to wait on it
LIGHT_BODY_COST = 150  # cost per element, up to which a pass over an array is like one NumPy call
RESERVED_FROM = 1 << 20  # bytes: a smaller allocation does not fail on its own

# Memory

MEMORY_ALLOWANCE = 1 << 20  # bytes over NumPy's peak, for fixed sizes: allocators keep as much
MEMORY_TOLERANCE = 1 + 1 / 32  # times NumPy's peak, for rows and borders beside arrays of any size
BUFFER_REUSED_FROM = 8192  # bytes: below, a new buffer is in cache anyway
FRESH_ZEROS_FROM = 1 << 26  # bytes: below, filling a cached block beats taking fresh pages
MAX_READS_FOLLOWED = 500  # accesses, in the search for a store's own old values: bounds its time

# Hoisting

HOISTED_FROM = 8  # cost per element: less is cheaper to fuse than to read back
MAX_SPECULATED = 1 << 14  # elements that may be computed although the loop never needs them
MAX_REREAD = 64  # elements: so few may be a flag that others set, and are read again after a poll
MAX_ALWAYS_WATCHED = 4096  # elements of an input that any poll can afford to compare

# Python loops

MAX_BACKUP_SHARE = 1 / 16  # elements copied per cost of a loop, for undoing it if it fails
MAX_VERSIONED_NODES = 160  # nodes in a loop that is compiled twice, with index tests and without
MAX_SCALARISED = 36  # elements of an array that is carried in registers: a 6 x 6 matrix
SEARCHED_FROM = 16  # terms of which an element keeps the best, to repay folding a vector of them
PIVOTED_FROM = 32  # iterations of a loop that is split in three around one of them
SPLIT_BLOCK = 2048  # iterations that a loop's independent part runs ahead: its results fit in L1
SPLIT_FROM = 18  # cost saved per iteration, about that of one `exp`
SPLIT_RESULT_COST = 3  # cost of handing one result over through a buffer
SPLIT_MIN_TRIPS = 8  # iterations: fewer do not fill a vector
SPLIT_MAX_RESULTS = 8  # buffers, each of which is a stream through memory
SPLIT_ARRAYS_FROM = 2048  # iterations, to repay compiling a head of small matrices as vectors
SPLIT_MAX_ELEMENTS = 96  # buffers of such a head: an 8 x 8 matrix with its indices and its load
SPLIT_ARRAY_BLOCK = 1032  # iterations: its buffers fit in L2, and fall into different sets of L1
SPLIT_LIGHT_TAIL = 4096  # cost per iteration, up to which one poll per block is enough
RECENT_TERMS = 3  # terms of a recurrence's sum that are added one by one, so that sums overlap
LATENCY_BOUND_TERMS = 1024  # terms: a longer sum takes several times its latency
SWEEP_STRIP = 128  # steps of a sweep that one lane takes in a row, between two polls
SWEEP_TURNED_FROM = 1 << 16  # elements: a smaller sweep is in cache, and keeps its vectors

# Nested loops that both run in order

MAX_ORDERED_PAIRS = 160  # pairs of accesses whose order is worked out, for time
MAX_SKEW = 4  # columns by which a row may have to stay behind the one before
REORDERED_FROM = 1 << 17  # cells in a call: fewer do not repay compiling more copies
FLOAT_LATENCY = 4  # cycles of an addition or a multiplication
DIVISION_LATENCY = 14  # cycles
LATENCY_BOUND_FROM = 0.35  # cycles of a chain per instruction: four of those could run in each
INTERLEAVED_ROWS = 4  # rows: more would spill their registers
LONG_CHAIN = 20  # cycles, for which twice as many are worth their spills
MORE_INTERLEAVED_FROM = 64  # rows, and cells in each, so that few are at the ends of so many
INTERLEAVED_CELLS_FROM = 24  # cells in a row: shorter rows overlap by themselves
MAX_INTERLEAVED_COST = 48  # cost of a cell that is compiled once for each row
WAVES_FROM = 16 << 21  # 1/16 cycles in a call, to repay compiling the tiles
THREADED_WAVES_FROM = 16 << 23  # the same in one run of a nest, if tiles would only bring threads
TILE_WORK = 16 * 20_000  # 1/16 cycles: some ten launches
NARROWEST_TILE = 128  # cells of one element: the prefetcher needs a run, and a strip has ramps
MAX_TILES_ACROSS = 64  # tiles along the shorter side of a nest, beyond which they grow instead
MAX_PEAKS = 4096  # rows of a strip in waves that each keep their largest change
PEAK_BYTES = 64  # for each of those, so that no two threads write to one cache line
MIN_WAVE = 3  # tiles in an average wave
BLOCKED_DOTS_FROM = 96  # rows of a factorisation that is cut into tiles of dot products
PRODUCT_SPEED = 32  # times fewer cycles that their terms take than their cost says
DOT_TILE = 16  # cells along each side of such a tile: half as many terms are left to each
LARGE_DOT_TILES_FROM = 768  # rows from which the side is doubled, to repay packing the blocks
WINDOW_ROWS = 16  # rows of a private table between two moves of the last ones to the top
WINDOWED_FROM = 1 << 16  # bytes: a smaller table is as good as in L1

# Swapping buffers in time loops

SWAPPED_FROM = 2048  # elements: a smaller copy stays in L1 and costs next to nothing
SWAP_MAX_EXITS = 6  # ways out of the loop, each of which gets the code to copy back
SWAP_MAX_UNPAUSED = 1 << 28  # cost of a step that can do without pausing for a poll
SWAP_COPIED_WHOLE = 1 << 18  # bytes: one short loop compiles sooner than one per side of the border

# Blocks of independent rows or elements. A block's size is in elements per step.

BLOCKED_MIN_STEPS = 4  # steps: fewer do not repay loading a block
MIN_BLOCKS = 12  # blocks: fewer would leave threads idle
NARROWEST_BLOCK = 32  # lanes that lie side by side: fewer would make short vectors
BLOCK_STREAMS = 8  # elements across memory, over all arrays: the prefetcher follows only so many
BLOCK_FOR_COSTLY = 8  # elements across memory that fill the vectors of a costly function
BLOCK_COSTLY_FROM = 18  # cost of such a function
BLOCK_IN_PLACE = 512  # elements along memory, so that several arrays stay in L1
BLOCK_STREAMING = 4096  # elements along memory where each step reads a new row: whole pages
BLOCKED_FROM = 1 << 18  # bytes: a sweep that touches less is in cache as it is
ROUND_COST = 1 << 30  # cost between two polls: some tens of milliseconds
MIN_ROUND_STEPS = 8  # steps between two polls, to repay loading each block again
MAX_SHARED_BY_BLOCKS = 64  # elements of an array that every block computes again

# Runs of sweeps, which a block of lanes goes through in buffers of its own

SWEPT_FROM = 12  # steps, and lanes along the fastest axis
MAX_RUN_COST = 600  # cost per element between two polls: a few NumPy calls take as long
MAX_REPLICATED = 4096  # elements of an array of coefficients that every block fills for itself
LONE_SWEEP_FROM = 8  # cost per element of a single loop, to repay transposing its arrays
TURNED_RUN_FROM = 1 << 19  # bytes of its arrays: with fewer, a few rows of scalar code are as good
TURNED_BLOCK_BYTES = 256, 128  # of a step's lanes, best first: four vectors hide its latency
STRAIGHT_RUN_FROM = 1 << 22  # bytes of arrays that need no turning, and only gain by the cache
STRAIGHT_BLOCK_BYTES = 2048, 1024, 512, 256  # of their lanes: long runs suit the prefetcher
BLOCK_BUFFER_BYTES = 1 << 20  # of all a block's buffers, which are to stay in L2

# Steps that a vector takes in registers

SUNK_FROM = 8  # steps, and elements
MAX_SUNK_CELLS = 6  # arrays that are updated: more would spill
MAX_SUNK_SETUP = 8  # instructions of a step's scalars, which each vector repeats
SUNK_CHAIN_SHARE = 2  # instructions of a step for each on its chain, so that four vectors hide that
SUNK_ROWS = 16  # steps that each read a row of their own: the prefetcher follows only so many

# Matrices whose columns are read

TRANSPOSED_READS_FROM = 8  # reads of each element, to repay a copy in the other order
TRANSPOSED_WORK_FROM = 1 << 18  # reads in all, to repay compiling it
TURNED_COLUMN_FROM = 48  # elements of a column that is summed: a shorter one is mostly its fold

# Products of many vectors with one matrix

BATCHED_SIDE = 16  # elements along each side of the matrix: a shorter one is written out anyway
BATCHED_MATRIX_FROM = 1024  # elements of the matrix
BATCHED_WORK_FROM = 1 << 20  # terms in the whole loop: fewer do not repay compiling another loop
MIN_BATCHED_SHARE = 1 / 4  # of an iteration's cost
MIN_STRIP = 8  # vectors: fewer do not repay packing the matrix
MAX_STRIP = 192  # vectors, from which packing no longer shows
THREADED_STRIP_BYTES = 1 << 16  # of a strip's results, if each thread is to have its own strip
GPU_STRIP = 4096  # vectors: a GPU needs a large product to be busy
GPU_STRIP_BYTES = 1 << 26  # of a strip's vectors and results
TRIANGULAR_STRIP = 24  # vectors whose sums differ in length: half as many terms are left to each
TAPERED_STRIPS = 12  # strips of vectors whose results differ in number: each computes its longest
BATCHED_DOT_FROM = 1024  # terms of an average dot product, a strip of which is worth threads
LONG_DOT_STRIP = 128  # such dot products: some rows for each of many threads
LIFTED_COLUMN_FROM = 1024  # elements of columns that are better taken together, row by row
MAX_LIFTED_COLUMNS = 512  # such columns: more make enough vectors for many threads

# Two products that share a matrix

SHARED_MATRIX_FROM = 1 << 23  # bytes: a smaller matrix is still in cache for the second
SHARED_BLOCK = 1 << 18  # bytes of the rows that both take at a time, which stay in L2
SHARED_ROWS = 4  # rows that BLAS takes at once
SHARED_ROW_FROM = 32  # elements: shorter rows are better fused with the work on their results
MIN_ROW_SLABS = 4  # slabs: fewer would leave more threads idle than the second read costs

# One mask for each group

SORTED_SLAB = 1 << 15  # elements that are sorted apart, so that a position takes 16 bits
MIN_SORTED_GROUPS = 32  # groups: sorting an element costs as much as 10 to 20 tests of it
SORTED_WORK_FROM = 1 << 24  # tests in the whole loop: fewer do not repay compiling the sort
UNKNOWN_GROUPS = 64  # groups, where the data decide how many there are
GPU_GROUP_TOTALS = 1 << 15  # totals, of all groups together, so that few threads queue for each

# Counting into bins

BINNED_FROM = 1 << 17  # elements: fewer do not repay compiling the slabs
ELEMENTS_PER_BIN = 16  # of a slab, at least
MIN_BINNED_SLABS = 4  # such slabs
BINNED_BLOCK = 1024  # elements whose indices are computed at a time, and stay in L1

# Operations folded into tiles

MIN_TILE_ELEMENTS = 32  # elements: smaller tiles make poor vector loops
MAX_TILE_OVERLAP = 3  # times that an element may be padded, where tiles overlap
MAX_PADDING_COST = 2  # cost per element of an operation that is repeated that often

# Inlining and fusion

ALWAYS_INLINED_COST = 4  # cost per element, up to which computing again beats any load
CACHE_ROUND_TRIP = 10  # cost of storing an element and reading it back, within the cache
MEMORY_ROUND_TRIP = 36  # cost of the same through memory
CACHED_BYTES = 1 << 22  # bytes of an array that is still in some cache when it is read back
RECOMPUTED_FROM = 2048  # elements of a stencil's stage that may be computed for each neighbour
SEPARATE_PASS_COST = 16  # cost per element: a short stage waits for memory that a long one hides
MAX_RECOMPUTED_PLACES = 32  # neighbours at which one element is computed again
MAX_RECOMPUTATION_SEARCH = 6000  # such stages times the nodes around them, for time
MAX_POINT_READS = 2  # single elements that are computed again, rather than storing their array
MAX_INLINED_DEPTH = 60  # operations: expressions are walked recursively
MAX_INLINED_UPDATES = 10  # stores into one array that become selects: each is tested per element
MAX_INLINED_PARTS = 4  # parts of a concatenation that is chosen from per element
MAX_FUSED_STREAMS = 12  # arrays, for stages that share only reads: prefetchers follow so many
MAX_FUSED_NODES = 3000  # nodes in a loop: LLVM's time grows faster than that
MAX_FUSION_CANDIDATES = 8  # loops, the latest on each array, that a stage tries to join, for time
MAX_FUSION_SEARCH = 2000  # nodes searched for a path between two loops, before one is assumed
ASSUMED_LANES = 4  # lanes that work loses by standing beside an inner loop instead of in its own
GEMV_FROM = 1 << 18  # elements of a matrix that BLAS streams past a vector faster than our loop
SHORT_PRODUCT_SIDE = 8  # up to which a vector for each row of a product beats a call of our kernel
TINY_FACTOR = 25  # real elements of a matrix that stays in registers while a long one goes by
STACKED_SIDE = 16  # the least side of the one product that a stack of vectors and a matrix make
BYTE_PRODUCT_SIDE = 4  # the least side of a product of 8-bit integers that repays packing them
BYTE_PRODUCT_TERMS = 1 << 12  # and its fewest terms in all

# Unrolling

SHORT_AXIS = 4  # elements: such an axis is unrolled, so that the loops run over the long ones
MEDIUM_AXIS = 12  # elements: so is this one, when something is summed or shared along it
TINY_AXIS = 6  # elements along each axis of an array that is written out whole
TINY_ELEMENTS = 256  # elements in all of such an array
TINY_LOOPED_FROM = 24  # cost per element that is worth a vector loop even over a tiny array
TINY_COMPLEX_LOOPED_FROM = 16  # complex elements that are worth one, whatever is done with them
MAX_UNROLLED_NODES = 1500  # nodes of one stage, for compile time
MAX_UNROLLED_ELEMENTS = 128  # elements of a stage's short axes together: more would spill
SHORT_LANES_FROM = 4  # results in a row of a small product, for it to take a vector of its own
SHORT_LANES_TERMS = 100  # real terms of that product: fewer are better left in scalar registers
SHORT_LANES_UNROLLED = 36  # terms of it that are written out
JAMMED_ROWS = 8, 7, 6, 5, 4  # rows of results that are summed side by side, and share their reads
JAMMED_TERMS_FROM = 32  # terms of each sum: fewer are written out, and overlap by themselves
MAX_JAMMED_COST = 8  # cost of a term: a heavier one does not wait for the sum, nor for its reads
THIN_BORDER = 8  # elements at the end of a row that are handled apart, to keep a plain vector loop
MAX_UNROLLED_BORDER = 2  # elements of a border that gets no loop
MAX_UNROLLED_BORDER_NODES = 120  # nodes that are repeated for each of those

# Loop nests on a CPU

COLUMN_TILE = 1024  # columns whose totals stay in L1 while the rows go by
ROW_SLABS = 16  # slabs of rows that threads total apart; fixed, so that the bits are too
ROW_SLABS_FROM = 1 << 15  # elements: fewer are not worth the threads
NARROW_ROW = 64  # columns: so few take many rows per visit, to repay starting the loop
ROWS_PER_VISIT = 8  # rows that are streamed past a total: the prefetcher follows only so many
CACHED_ROWS_PER_VISIT = 64  # rows that all the strips of a product read, and so are in cache
NONZERO_BLOCK = 64  # words of a packed mask that one thread counts and expands at a time
TRANSPOSE_TILE = 32  # columns: as many cache lines stay in L1 whatever the stride
WIDE_TRANSPOSE_TILE = 256  # columns whose lines fall into all its sets: these suit the prefetcher
TRANSPOSE_TILED_FROM = 1 << 15  # elements: a smaller array is in cache
SQUARE_BYTES = 32  # of a row that is transposed in registers: a load then does part of the work
SQUARES_FROM = 1 << 16  # elements that a nest transposes in a call, to repay writing rows out
MAX_TRANSPOSING_BODY = 24  # instructions of such a nest
INTERCHANGED_FROM = 8  # iterations of the outer loop, which has to fill a vector
COLLAPSED_BELOW = 64  # iterations of the outer loop: fewer cannot keep many threads evenly busy
WHOLE_PLANES_FROM = 16  # of a stencil, whose rows gain more by staying together
THREADED_FROM = 16 * 4000  # 1/16 cycles: waking threads takes longer than such a loop
SURELY_THREADED = 16 * 10_000  # 1/16 cycles, from which the run time gives a loop the threads
MIN_MAPPED_TRIPS = 4  # iterations: fewer get no lanes, and leave the threads to an inner loop
SCATTERED_ACCESS_COST = 8  # cost of a vector body that makes up for one gather or scatter in it
BACKGROUND_CALL_FROM = 100_000  # cost: handing a collective to another thread takes as long

# Nests that are joined by their rows

LONG_ROW = 32  # elements: a loop over shorter rows may be the one that gets the lanes
FUSED_GRID_FROM = 4096  # elements of an array: a smaller one stays in one core's L1
FUSED_ROWS_FROM = 32  # rows: fewer would leave threads idle
LAUNCH_BOUND_GRID = 1 << 18  # elements: with more, launches do not show, but uneven shares do
LARGE_FUSED_ROWS_FROM = 120  # rows of such a grid
MAX_FUSED_NESTS = 24  # in one loop, each of which is compared with each other
MAX_ROW_FUSED_NODES = 600  # in it: separate kernels are compiled side by side, and equal ones once
MAX_UNPAUSED_NEST = 1 << 24  # cost of a Python loop that may give up pausing for polls, to join
ALLOCATED_EARLY = 1 << 18  # bytes of the arrays that are made ahead of such a loop, for its sake
FOLLOWED_LINES = 96  # cache lines: fetching so many from other cores costs more than a launch
PREFETCHED_BYTES = 256  # of a run of such lines, which take as long as one line by itself
ROLLED_FROM = 1 << 20  # bytes of an array that is worth replacing by a ring of rows
ROLLED_BLOCKS = 16  # blocks that the rows are cut into, for as many threads
ROLLED_BLOCK = 4, 32  # rows of a block, at least and at most, for each that it computes again
MIN_ROLLED_BLOCKS = 8  # blocks: fewer would leave more threads idle than the rings save

# Several steps of a stencil at a time

TILED_FROM = 3 << 19  # bytes of a step's arrays: fewer stay in L2 as they are
TILED_VECTORS_FROM = 1 << 17  # the same in one dimension, whose tiles stay in L1
TILED_TRAFFIC_FROM = 1 << 26  # bytes in all the steps, to repay compiling the tiles
TILED_BYTES = 640 << 10  # of the rows that a front has between its first and its last stage
TILED_VISIT = 1024  # elements that a stage takes at a time, to repay finding its bounds
TIME_BLOCKS = 16  # blocks, for as many threads
TIME_STRIPS = 4, 8, 16, 32, 64  # blocks along a second axis, of which the best is taken
NARROWEST_STRIP = 512  # elements of such a block's row or plane: the prefetcher needs a run
ENOUGH_TILED_ROWS = 6  # rows of a front, from which a second axis would gain little
SECOND_AXIS_GAIN = 2  # times the steps, to repay four launches and shorter runs
MIN_TILED_STEPS = 2  # steps of a round
MAX_TILED_STEPS = 32  # steps of a round: with more, no less is fetched that would show
TILED_ROUND_COST = 1 << 32  # cost between two polls
MAX_STEP_PERIOD = 3  # steps until the buffers are back in their places, each of which is compiled
MAX_TILED_STAGES = 24  # each of which is compared with each other
MAX_TIME_TILED_NODES = 800  # of all the steps of a period

# Several pivots at a time

PIVOTED_MATRIX_FROM = 1 << 16  # bytes: a smaller matrix is as good as in L1
PIVOTED_TRAFFIC_FROM = 1 << 23  # bytes in all the steps, to repay compiling a step twice
PIVOTS = 8  # of a round: one thread has their own rows, so more would hold up the others
MORE_PIVOTS_FROM = 1500  # rows from which a round has twice as many, since they come from memory
PIVOTED_STRIP = 4  # rows that share each load of a pivot: more would spill
MAX_JAMMED_UPDATE = 16  # instructions of an update that is compiled for each of those
MAX_PIVOTED_TURNS = 3  # of a loop that `split_at` has made
MAX_PIVOTED_NODES = 300  # of a step

# Work on a GPU or on its host

GPU_LAUNCH_COST = 1 << 14  # cost of work that takes as long as a launch
GPU_MANY_LAUNCHES = 4096  # launches of one loop, from which their overhead outweighs two copies
GPU_WAIT_BYTES = 50_000  # bytes that are copied in the time that the host waits for one element
GPU_MAX_SERIAL_ACCESSES = 24  # in a one-thread kernel, each of which may need another parameter

# Library routines on a GPU

GPU_SORTED_TILE = 2048  # keys that a group sorts in shared memory
GPU_MERGED_ROW = 1 << 14  # keys of a row up to which tiles are merged, and not sorted by radix
GPU_MERGED_KEYS = 1 << 17  # keys in all, likewise
GPU_RADIX_KEYS = {4: 16, 8: 12}  # keys for each thread, by their size. Metal shares 32 kB at most.
GPU_SAMPLE_SORT_TILE = 512, 11  # threads of a sample sort's group, and keys for each
GPU_BUCKETS_PER_THREAD = 4, 8  # of such a group, at most. More buckets would have too short pieces.
GPU_SORTING_GROUPS = 2  # such groups on a multiprocessor: with more, registers spill
GPU_SAMPLES_PER_BUCKET = 16  # so that one bucket in a thousand is twice as long as the mean
GPU_SHARED_BINS = 4096  # bins that a group counts in shared memory
GPU_COUNTED_PER_THREAD = 32  # elements that a thread puts into those
GPU_SMALL_DECOMPOSITION = 64 * 64  # elements of NumPy's, up to which LAPACK is faster than cuSOLVER
GPU_UNPIVOTED_ORDER = 256  # unknowns from which a solve without pivots repays its checks
GPU_FEWEST_DRAWS = 1 << 15  # fewer are drawn on the CPU and copied
GPU_DRAWS_PER_THREAD = 32  # words that repay a jump ahead

# Loops that run on a GPU as one kernel

GPU_PHASE_COST = 96  # cost for each resident thread, of a kernel that takes as long as its launch
GPU_WAIT_LAUNCHES = 8  # launches that take as long as a wait for the device
GPU_LOOP_LAUNCHES = 48  # launches that the whole loop has to save, to repay the wait at its end
GPU_LOOP_BYTES = 1 << 29  # of the buffers that are made ahead for it
GPU_THREADS_PER_PHASE = 128  # resident threads, for each phase of a stretch: some milliseconds
GPU_STEP_PHASES = 1 << 14  # phases of one step, which no poll can interrupt
GPU_ROUNDS_ALONE = 2  # groups that one stands in for, sooner than wait for the others
GPU_LOOP_SHARING = 2  # groups on a multiprocessor: more would make the barrier slow

# Loop nests on a GPU

GPU_SHORT_LOOP = 24  # iterations: fewer would leave too many threads of a wave idle
GPU_SHORT_COLUMN = 64  # elements that one thread totals, rather than taking a second pass
GPU_LONG_ROW = 2048  # elements: a longer row is shared among groups, if the rows are few
GPU_DENSE_SCATTER = 4  # elements for each index, up to which a scatter goes through the elements
GPU_MAX_CHUNK = 1 << 16  # iterations that one team totals in the first of two passes
GPU_SCAN_TILE = 1024  # elements that one wave scans
GPU_MASK_SPANS = 1024  # parts of a mask that are counted apart: each adds up the counts before it
GPU_STENCIL_ROWS = 4  # rows for one thread, which reads what they share only once
GPU_UNROLLED_COST = 480  # cost of the body of an unrolled loop, for registers and compile time
GPU_UNROLLED_TILE_COST = 300  # cost of a thread's part of a transposed tile, if it is unrolled
GPU_UNROLLED_ROW_COST = 1600  # cost of a thread's part of a row that stays in registers
GPU_UNROLLED_ROW_LANES = 32  # elements of such a part
GPU_PRIVATE_BYTES = 1024  # bytes of a scratch array that a thread keeps to itself
GPU_WORKSPACE_BYTES = 1 << 30  # bytes for larger scratch arrays: fewer groups run, to stay within

# Tensor cores. A time is in the 16-bit multiply-adds that one multiprocessor of an H200 could do.
GPU_TENSOR_PRODUCT = 1 << 17  # multiply-adds of one matrix product: a smaller one fills no tile
GPU_TRUNCATED_TERMS = 1 << 14  # terms of a float32 result, before truncation adds up to 1e-4 or so
GPU_UNPROMOTED_TERMS = 1024  # such terms, beyond which our kernel adds each step's sum in float32
GPU_PROMOTION_WORTH = 1.3  # how much longer than cuBLAS it may take, for that accuracy
# Of each tile's rows and columns, as a share of cuBLAS's speed.
GPU_TILE_SPEEDS = {(128, 256): 0.97, (256, 128): 0.95, (128, 128): 0.91, (64, 128): 0.84}
GPU_TILE_SPEEDS |= {(128, 64): 0.6, (64, 64): 0.44}
GPU_CLUSTER_GAIN = 1.02  # in speed, when two groups fetch a tile once
GPU_TILE_OVERHEAD = 130  # terms that take as long as starting a tile and storing it
GPU_EPILOGUE_TERMS = 15  # terms that take as long as one instruction of an epilogue
GPU_ELEMENTWISE_TERMS = 11  # the same in a kernel of its own, which has more warps to hide latency
GPU_LONE_EPILOGUE = 2.7  # how much longer an epilogue takes one consumer than two
GPU_BYTE_TIME = 0.75  # time to move one byte of the device's memory
GPU_LAUNCH_TIME = 25_000_000  # time that another kernel adds
GPU_FEWEST_FILTERS = 4  # of a convolution's group: fewer leave too many of a tile's rows idle
GPU_PACKED_BLOCK = 64  # elements that a thread turns round when the channels are put last
GPU_FETCH_TIME = 3900  # time to fetch one line of a tile
GPU_LONE_STORES = 2  # how much longer a tile takes one consumer to store than two
GPU_STORE_TERMS = {8: 140, 4: 180, 2: 280, 1: 480}  # to store an element, by a thread's run of them
GPU_LINE_TERMS = 3800  # to start a line of the result
GPU_MAX_STAGES = 6  # slots of a product's ring
GPU_STRIPE_ROWS = 2048  # rows of a product whose tiles run together, and share the cache
GPU_PROLOGUE_COST = 30  # cost of an operand's element, if the kernel's producer is to compute it
GPU_COMPUTING_REGISTERS = 168  # for each thread of such a producer

# Attention on the tensor cores. Tiles are consumers and columns, best first.
GPU_ATTENTION_TILES = (3, 128), (2, 128), (2, 64), (1, 128), (1, 64), (1, 32)
GPU_MODIFIED_ATTENTION_TILES = (3, 64), *GPU_ATTENTION_TILES[1:]  # with a `score_mod`
GPU_ATTENTION_BACKWARD_TILES = (2, 128), (2, 64), (2, 32), (1, 64), (1, 32)
GPU_MMA_ATTENTION_TILES = (2, 64), (1, 64), (1, 32)  # in place of all those, without `wgmma`
GPU_ATTENTION_IDLE_ROWS = 0.125  # of all, that the last block of three consumers may add
GPU_ATTENTION_SPARE_REGISTERS = 32  # of a thread, for all but its matrices
GPU_ATTENTION_STAGES = 4  # slots of a ring, at most
GPU_ATTENTION_CACHED_BYTES = 1 << 24  # of the keys and values that the groups share at one time
GPU_UNROLLED_MOD = 120  # instructions of a `score_mod` that is written out for each register
GPU_ATTENTION_CLASSIFIED = 8  # elements of a mask that a thread tests together

# Machine code for a CPU

MAX_INLINED_LOOP = 400  # cost of a whole loop for which a launch would be felt
WORK_PER_LAUNCH = 32  # instructions of scalar code that a launch hides, however they are compiled
MAX_VARIED_CONSTANTS = 4  # of similar kernels, which each take a register so as to share the code
MAX_KERNEL_VERSIONS = 8  # of one family of them, each of which a later kernel is compared with
MAX_STACK_ARRAY = 2048  # bytes of an array that may live on the stack, or in registers
MAX_STACK = 48 << 10  # bytes of all of them: a thread's stack may be small
STREAMED_FROM = 32 << 20  # bytes of a new array that is too large to stay cached anyway
MAX_RECORD_FIELDS = 8  # stores to adjacent records that shuffles can still make one
TINY_VECTOR_BODY = 8  # instructions: the loop's own would show, unless a step has four vectors
LIGHT_VECTOR_BODY = 28  # instructions, of which several copies cost little to compile
HEAVY_VECTOR_BODY = 56  # instructions, above which even a second copy is avoided
LONG_VECTOR_BODY = 168  # instructions, above which a second vector would spill
MAX_INLINING_BODY = 256  # instructions of a loop whose full steps inline even large functions
MAX_SMALL_FUNCTION = 12  # instructions: a longer one has a latency that more vectors hide
LIBRARY_CALLED_FROM = 32  # nodes of a function that is compiled once and called
MAX_UNROLLED_STEPS = 4  # full steps of a light loop that are written out
MAX_UPDATES_COMPARED = 64  # pairs of a load and a store, in the search for updates in place
ALIGNED_FROM = 12  # vectors in a light loop, to repay a masked step that aligns its stores
REALIGNED_FROM = 8  # vectors in a stencil's row, to repay setting up its loads of whole lines
PAIRED_FROM = 24  # vectors in such a row, from which a step takes two, and leaves more to the last
SPLIT_LOAD_COST = 5  # instructions that run in the time of an access that touches two lines
MAX_REALIGNED_ROWS = 10  # rows that are read so, each of which takes two or three registers
MAX_JOINED_ROW = 1536  # bytes of a stencil's rows that run as one: longer ones repay their own ends
JOINED_ROWS_FROM = 4  # such rows
MAX_GAP_SHARE = 1 / 3  # of a row's length, that may be masked after it
INVERTED_FROM = 48  # iterations of a loop, to repay working out the reciprocal of its divisor
DIVIDER_COST = 32  # instructions of a body for each division, up to which it waits for the divider
MAX_EMULATED_MASK = 8  # lanes that are worth masking without the machine's help
MASK_TESTED_FROM = 24  # instructions that are worth a test of whether any lane needs them
LANE_BY_LANE_FROM = 48  # nodes of a rare arm that is not worth compiling as vectors
TINY_LOOP_BODY = 32  # instructions of a serial loop that may be unrolled
TINY_LOOP_COPIES = 4  # copies that it then gets
MAX_FORWARDED_LOADS = 8  # loads of a serial loop that each take a register instead
MAX_STORES_COMPARED = 24  # stores of such a loop, each of which is compared with each load

# Dividing LLVM's work, in lines of its IR

PIECE_LINES = 300  # of a module for one thread: setting each up costs as much as 50 lines
MAX_FUNCTION_LINES = 2000  # above which LLVM's quadratic passes cost more than sections do
SECTION_LINES = 400  # after which a section ends at the first place that suits
MAX_WHOLE_LOOP = 1200  # that is never cut, since its variables would go through memory
MAX_WHOLE_BRANCH = 100  # that is never cut, since each arm and the join would be a section
MAX_BLOCK_LINES = 50  # between two places at which a section may end
