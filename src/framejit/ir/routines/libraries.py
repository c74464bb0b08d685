"""The routines of NumPy, SciPy, random generators and MPI, and the user's own ops."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, Literal

from framejit.ir.routines.base import Harmless, Mutator, Operand, Routine

# NumPy and SciPy


class LibraryCall(Routine):
    """A pure function of a library. Unless a back end lowers it, its bits are the library's."""

    library = "numpy"
    is_repeatable = True
    place: tuple[str, int] | None = None  # the user's file and line, if it may warn of them


class Ufunc(Routine):
    """The operands already have the dtypes of one of its loops, and the results' shape."""


class Sort(LibraryCall):
    """`(array, axis=, kind=)`"""

    gives_indices: bool

    @property
    def axis(self) -> int:
        """Not negative."""
        return self.kwargs["axis"]

    @property
    def kind(self) -> object:
        """As the program gave it: None or one of NumPy's names, or else the call raises."""
        return self.kwargs["kind"]


class Fourier(LibraryCall):
    """`(array, points, axis, norm)`, along one axis."""

    inverse: bool
    real: bool  # whether the signal is, so that the spectrum is only its first half
    hides_float_errors = True

    @property
    def points(self) -> int | Operand:
        """The length of the signal, at least 1."""
        return self.args[1]

    @property
    def axis(self) -> int:
        """Not negative."""
        return self.args[2]

    @property
    def norm(self) -> Literal["backward", "ortho", "forward"]:
        return self.args[3]


class LinearAlgebra(LibraryCall):
    """Of stacks of matrices in one inexact dtype, with equal batch shapes."""


class Unreplayed(LinearAlgebra, Harmless):
    """It raises by itself, since CPython could not make the call again on the graph's arrays."""

    is_repeatable = False


class Solve(LinearAlgebra):
    """`(matrices, right-hand sides)`"""


class Inverse(LinearAlgebra): ...


class Cholesky(LinearAlgebra):
    """The lower factor."""


class Determinant(LinearAlgebra):
    hides_float_errors = True


class Decomposition(LinearAlgebra):
    """`(matrices, *options)`. Its results are those of one of `numpy.linalg`'s own ufuncs."""

    ufunc: str
    native_times = 4000, 3000


class LogDeterminant(LinearAlgebra):
    hides_float_errors = True
    native_times = 2000, 500


class LeastSquares(LinearAlgebra):
    """`(matrix, right-hand sides, rcond)`"""

    native_times = 8000, 5000


class Lapack(LibraryCall):
    """One of `scipy.linalg`'s, on single matrices and vectors that are all float64 or complex128.

    Its arguments are the arrays, integers and flags that its `driver` takes, in their order. A
    string among them only tells SciPy to use that driver. See `csrc/bridge/lapack.c`.
    """

    driver: str
    library = "scipy"
    native_times = 10_000, 1000


class JoinList(LibraryCall):
    """Makes one array of the items of a list."""

    stacks: bool  # whether each item becomes one index of a new axis


class Offered(LibraryCall):
    """Runs only where the `offer` around it is taken."""

    library = "framejit"
    is_withdrawn = False  # as when it lacks a derivative that the program needs

    @property
    def offer(self) -> int:
        return self.kwargs["offer"]


class Solver(Harmless):
    """Of a `call_back`: `function(callback, *args)`. It raises where it would not simply succeed.

    It is pure unless its callback reads Python's objects, or writes to the caller's new arrays.
    """

    replays = keeps = True
    # What a back end may give it in place of a callable: a capsule with a C function of a double,
    # or the callable together with a function that takes Runge-Kutta steps with it.
    prefers: Literal["callable", "address", "stepper"]


# Random numbers


class Stream(enum.Enum):
    """The hidden generator behind a module's functions."""

    NUMPY = "numpy.random"
    PYTHON = "random"


class Draw(Routine):
    """Takes every parameter of its distribution by position, with the defaults filled in.

    NumPy's also take `size` (None, or sizes that are not negative) and, where the method has them,
    `dtype` and `endpoint`. The result is in C order.
    """

    method: str  # the generator's
    pure = False


class GeneratorDraw(Draw, Mutator):
    """The generator comes before the parameters."""

    legacy: bool  # whether it is a `RandomState`


class TwisterDraw(Draw, Mutator):
    """A `random.Random` comes before the parameters."""


class GlobalDraw(Draw):
    stream: Stream


# The user's own ops


class CustomCall(Routine):
    """A `custom_op`, which promises to change only the arrays in `writes`."""

    pure = False
    derivative: Any = None  # the rule that `grad` uses
    on_device = False  # whether it takes a GPU's arrays
    # If it needs no CuPy for that: `function`, for a loan of those arrays and then its arguments.
    launch: Callable[..., Any] | None = None


# Communication


class Start(Routine):
    """Begins a call that a `Wait` ends. With the keyword `background`, another thread makes it."""

    pure = False


class Wait(Routine):
    """`(request, *buffers)`, where the request is the result of a `Start`."""

    pure = False
