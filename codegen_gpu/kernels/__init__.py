"""The kernel plan: loop nests rewritten as what one thread does, for any kind of GPU.

A kernel is a `launch` node. Its region is scalar IR that sees the host's values, plus these ops:

    launch[threads, kind] groups, misfit {body}    Nothing runs unless `groups` is positive. If
                                  `misfit` is not 0, vector accesses are done element by element.
    thread;  group                This thread's number in its group, and the group's number.
    local[shared, bytes]          A buffer that the group shares, or that each thread has.
    read[width] root, offset      `width` results: neighbouring elements. Above 1 they are aligned
    write root, offset, values    as a whole, if the root is. Offsets count the values' dtype.
    atomic[fn] root, offset, value[, expected]     `add`, `maximum`, or `exchange` if the element
                                  is `expected`. Gives the old element.
    shuffle value, lane           That lane's uint32. All threads of a wave take part.
    barrier[wave]                 Waits for the group, or the wave, and orders their accesses.

So an emitter makes no decisions, and all of them share `framejit.mathlib`'s functions.
"""
