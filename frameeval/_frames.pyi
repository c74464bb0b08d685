from collections.abc import Callable
from types import CodeType
from typing import Any, Self

class Function:
    __framejit_original__: Any
    __framejit_options__: Any
    def __new__(cls, original: Any, options: Any, caller: Callable[..., Any]) -> Self: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    def __framejit_bind__(self, /, *args: Any, **kwargs: Any) -> tuple[Any, ...] | None: ...

class Continuation:
    outer: Self | None
    neighbours: dict[Any, Any]
    entries: tuple[Any, ...]
    offset: int
    stack_depth: int
    slot_count: int
    closed: bool
    gain: int
    shuns_hook: bool
    is_stand_in: bool
    drops_result: bool
    repeats: bool
    has_loop: bool
    has_later_entries: bool
    loop_end: int
    arrivals: int
    trips: int
    last_trip: int
    may_leave_early: int
    is_for_loop: int
    runs: int
    foreseen: float
    guessed: float
    rate: int
    least_rate: int
    was_put_off: bool
    saw_all: bool
    has_recursed: bool
    def __init__(self, outer: Any, code: CodeType, *details: Any) -> None: ...
    def add(self, entry: Entry) -> None: ...
    def forget(self) -> None: ...
    def is_running(self) -> bool: ...

class Budget:
    compiles: int
    reserve: int
    calls: int
    long_calls: int
    long_work: int
    waits_for_heat: bool
    def __init__(self, hook_options: object) -> None: ...
    def top_up(self) -> None: ...
    def listen(self) -> None: ...
    def refill(self) -> None: ...

class Entry:
    delay: int
    needs_solitude: bool
    saving: int
    def __init__(self, program: Any, routes: tuple[Any, ...], matching: int) -> None: ...

class Watch:
    function: Callable[..., Any]
    calm_modes: Any
    calm_calls: int
    calm_kinds: int
    unsaved_calls: int
    duration: int
    certain: int
    is_timed: bool
    def __new__(cls, function: Callable[..., Any], keeper: Any) -> Self: ...
    def __call__(self, *inputs: Any) -> Any: ...

def strictness(unused: Any, /) -> int: ...
def raise_flags() -> None: ...
def configure_environment(*state: Any) -> None: ...
def set_classifier(classifier: Callable[[CodeType], Any]) -> None: ...
def set_driver(start_of: Callable[..., Any], handle_miss: Callable[..., None], /) -> None: ...
def notes_on(code: CodeType) -> Any: ...
def set_exit_observer(observer: Callable[[Any, int, int], None] | None) -> None: ...
def count_side_exits() -> int: ...
def hook_is_installed() -> bool: ...
def call_unobserved(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any: ...
def call_without_dynamo(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any: ...
def after_fork() -> None: ...

# The constants that `frameeval/csrc/frames.h` lists.
def __getattr__(name: str) -> int: ...
