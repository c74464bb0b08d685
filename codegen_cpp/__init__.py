"""The CPU back end: loop nests to vectorised, threaded LLVM code."""
