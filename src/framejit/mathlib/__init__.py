"""Every scalar function that is not a primitive, written once in the IR for all back ends.

    graph = implementation(fn, operand_dtypes, result_dtype)

gives a memoised graph with one scalar input per operand, or raises `KeyError`. Its body holds only
`scalar` and `table` nodes and control flow, and ends in one `exit` whose snapshot is the result. Its
`scalar` nodes may name other functions of the library. `is_available` asks without building.
"""
