"""Where our own source lies."""

import os
import sys

_TOP_LEVEL = "frameeval", "guards", "codegen_cpp", "codegen_gpu"


def own_folders() -> list[str]:
    """The package's folder and, in an editable installation, the top-level ones mapped into it."""
    package = sys.modules["framejit"].__path__[0]
    if os.path.isdir(os.path.join(package, _TOP_LEVEL[0])):
        return [package]
    checkout = os.path.dirname(os.path.dirname(package))
    return [package, *(os.path.join(checkout, name) for name in _TOP_LEVEL)]


# What the name of each of our files starts with.
OWN_FILES = "<framejit", *(os.path.join(folder, "") for folder in own_folders())


def is_polyfill_file(filename: str) -> bool:
    """A library's folder may have polyfills of its own."""
    return filename.endswith("polyfills.py") and filename.startswith(OWN_FILES)
