"""Every limit on tracing. Past one, a loop stays rolled or the graph ends with a break."""

INLINE_DEPTH = 48
RECURSIVE_CALLS = 48  # inlined from one call site
STEPS = 200_000  # in one attempt at a capture, discarded passes over loops included
VALUES = 30_000  # in one graph
RESTARTS = 24
PATHS = 48  # waiting at once
# Paths whose arrays differ in type are traced apart, and so fuse, until there are this many.
SEPARATE_PATHS = 4
UNION_MEMBERS = 6

# A range or an array is unrolled if it is this short and all its iterations take this few values.
UNROLLED_COUNT = 16
UNROLLED_VALUES = 320
ROLLED_LOOP_VALUES = 120  # what a rolled loop inside counts for
# A loop that cannot be rolled, or is over Python objects, is unrolled up to this many times.
FORCED_UNROLLED_COUNT = 512
FORCED_UNROLLED_VALUES = 12_000
PEELED_ITERATIONS = 2
FIXED_POINT_PASSES = 8

# A longer list of numbers or arrays is read by the graph, and not item by item by the guards.
GUARDED_ITEMS = 64
VIRTUAL_ITEMS = 1024  # in a list that only the tracer holds
SELECTED_ITEMS = 64  # in a container that is indexed by data
