"""The limits on tracing. Past one, a loop stays rolled or the graph ends with a break.

Those on sampling real objects are in `guesses/sample_limits.py`.
"""

INLINE_DEPTH = 48
RECURSIVE_CALLS = 48  # inlined from one call site
CONDITIONAL_RECURSION_COST = 10  # of those, for a call that the data decides on
CONDITIONAL_RECURSION_STEPS = 1_000  # in the outermost call, after which no such call is inlined
RECURSIVE_BRANCHES = 3  # calls that have returned within a recursion, which shows it to be a tree
RECURSION_STEPS = 2_000  # after which such a tree is not folded, even if it is all constants
SIGNATURES = 6  # of a function that is called
FUNCTION_PASSES = 10
# A function is called from further places once its copies have so many values in all, and each.
COPIED_VALUES, COPIED_VALUES_IN_LOOP, CALLED_FUNCTION_VALUES = 3_000, 10_000, 150
STEPS = 120_000  # in one attempt at a capture, discarded passes over loops included
PATIENT_STEPS = 15_000  # after these, a loop that cannot be rolled is no longer unrolled
VALUES = 30_000  # in one graph
RESTARTS = 24
LIGHT_ARRAY = 2**14  # elements: work on no more than these is over before any poll is due
PATHS = 48  # waiting at once
CASES = 128  # that one step forks into
UNSURE_KEYS = 4  # that a dict in registers may or may not have, when its keys are listed
# Paths whose arrays differ in type are traced apart, and so fuse, until there are this many.
SEPARATE_PATHS = 4
# Or, in a loop, until the trace is this long: each traces all the loops after it, in each pass.
SEPARATE_STEPS = 4_000
UNION_MEMBERS = 6
UNBOXED_DEPTH = 6  # of tuples within each other, that one instruction looks into
OWNED_DEPTH = 3  # of new objects within each other, that are passed field by field

# See `object_code`. A function is called from its second place on, if a copy has so many values.
OBJECT_CODE_STEPS, LIST_CODE_STEPS = 1_200, 5_000
SHARED_FUNCTION_VALUES = 60
UNROLLED_COUNT_IN_OBJECT_CODE = 4

# A range or an array is unrolled if it is this short and all its iterations take this few values.
UNROLLED_COUNT = 16
UNROLLED_VALUES = 320
WINDOWED_UNROLLED_VALUES = 60  # if they reduce windows of an array
FUSING_UNROLLED_VALUES = 2_500  # if they only compute arrays that are not tiny
TINY_ARRAY = 64  # elements
ROLLED_LOOP_VALUES = 120  # what a rolled loop inside counts for
# A loop that cannot be rolled, or is over Python objects, is unrolled up to this many times.
FORCED_UNROLLED_COUNT = 512
FORCED_UNROLLED_VALUES = 12_000
FORCED_UNROLLED_SCALARS = 1_500  # values, if there is no array among them
PEELED_ITERATIONS = 2
FIXED_POINT_PASSES = 10

# After this many recompiles, a number that must be constant and keeps changing is a break.
PINNED_VARIANTS = 3

# A longer string from outside is data from the start. For one that is no argument, the second.
OPTION_LETTERS, NAME_LETTERS = 3, 16
COPIED_LETTERS = 8192  # in a string that a loop adds to

# A longer list of numbers or arrays, or tuple of numbers, is read by the graph and not by guards.
GUARDED_ITEMS = 64
CARRIED_ITEMS = 4  # in an outside list that stays in registers while a loop stores to it
LONGEST_SHAPE = 8  # A longer list of numbers is data, and no index into it is pinned.
VIRTUAL_ITEMS = 1024  # in a list that only the tracer holds
SORTED_MIXED = 4  # numbers of several types that it sorts, where each comparison has many cases
SEARCHED_CONSTANTS = 8  # in a set, beyond which a key is hashed and not compared with each
TUPLE_ITEMS = 2**17
LISTED_ITEMS = 256  # NumPy is given a longer tuple from outside whole, as a list
SELECTED_ITEMS = 64  # in a container that is indexed by data
SELECTED_OBJECTS = 8  # if they are not numbers, so that each takes a path
