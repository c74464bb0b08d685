"""The one policy that says what to capture, when, and when to give up.

A compile is an investment. `csrc/counters.c` says how much work CPython has done from a
continuation, and how much is to come. The tracer may spend a part of that to see what a graph would
save. The graph is compiled if the saving is likely to repay it, and if the budget of the decorated
function covers whatever is not sure to be repaid. That budget is an allowance, so that a small
function is compiled at its first call, plus a share of the work, so that a program on which every
attempt fails is only a little slower for them.

All amounts are nanoseconds estimated from counts, and a stored capture is charged like a new one.
A clock or a cheaper warm start would do better on average, but would change a result's last bits
from one run to the next.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any, NoReturn

import numpy as np

from framejit import ir
from framejit.frameeval import _frames
from framejit.frameeval.state import Capture, ExitKind
from framejit.frameeval.tiering import compile_time, profit
from framejit.frameeval.tiering.compile_time import SECOND
from framejit.frameeval.tiering.profit import Work
from framejit.frameeval.tiering.weights import instructions_in
from framejit.frameeval.tiering.while_loops import Pace
from framejit.guards.sources import EMPTY
from framejit.structs import Struct

_ALLOWANCE = 0.3 * SECOND
_SHARE_OF_WORK = 0.15
# Tracing that leads to no graph has a smaller allowance and share, within those.
_ALLOWANCE_TO_WASTE, _SHARE_TO_WASTE = 0.1 * SECOND, 0.05
_MOST_OVERRUN = 0.15 * SECOND  # of those by a trace that has begun, in a first call
_FIRST_LOOK = 0.03 * SECOND  # at a function that is given no data, as a `main` is not
_LONGEST_WITHOUT_ARGUMENTS = 40  # instructions, beyond which it is taken for a `main` unseen
_LOADING = 0.05 * SECOND  # of the tracer, which a `main` pays for in place of that look
_RESERVE = 8_000_000  # for the hook to find a callee's graph, before that has saved anything
_SHARE_FOR_TRACING = 0.5  # of what the whole compile may cost
_SHORTEST_TRACE = 0.005 * SECOND
_EFFORT_PER_INSTRUCTION = 4  # that has run; most traces take more
_RETRY = 3  # times as long as the trace that was given up
_LAST_RETRY = 2  # in a call that outlasts the counting, for which there may be no other
_PER_ELEMENT = 20  # the work that a first call is taken to do on its arrays
# A compile may be likely to lose half its cost, up to this much. A later process gains it all.
_LEAST_RETURN, _MOST_LOSS = 0.5, 0.06 * SECOND
_MOST_AT_A_GUESS = SECOND  # for a graph with breaks; a dearer one needs a saving that is foreseen
_REINVESTED = 0.4  # of what a graph is foreseen to save beyond its cost
_TRUST = 0.8  # in a saving that is foreseen
# A decorated function that is called again is taken to be called so often, or an eighth more.
_USUAL_CALLS, _MORE_CALLS = 20, 1 / 8
# If its last call outlasted the counting, that call is taken to have been so much longer.
# If the call before did too, it is taken to have been the most.
_UNSEEN, _MOST_UNSEEN = 8, 0.15 * SECOND
_SHARE_OF_LLVM = 0.3  # in the time from a graph to its code
_LEAST_RATE_FOR_DELAY = 15_000  # with less work, counting the arrivals would cost more than waiting
_MARGIN = 2  # on the cost of reaching a graph, which is surer than what the graph saves
_NEARLY_ALL = 0.85
_CATCHING = 300  # of a call by the hook, which slows the calls around it too
_MAKING_FRAMES = 100  # for the rest of such a call
_GROWTH = 8  # in the work per arrival, past which an appraisal is out of date

_VARIADIC = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


class PutOff(Exception):
    """CPython goes on, and the counters will bring the continuation up again."""


class Budget(_frames.Budget):
    """What a decorated function may spend on compiling itself and all that it calls."""

    def __init__(self, hook_options: object) -> None:
        super().__init__(hook_options)
        self.refill()

    def refill(self) -> None:
        super().refill()
        self.balance = _ALLOWANCE  # with the savings that graphs are foreseen to make
        self.wasted = 0.0
        self.work = 0.0  # the most that any continuation has seen and foreseen
        self.is_small = True  # until something of its own has been put off
        self.owes_a_look = False  # at a function, since tracing a loop around it was given up
        # The last function that was too dear to compile, though no break was found in it.
        # With it is the number of its instructions.
        self.too_dear: tuple[_frames.Continuation, Appraisal, int] | None = None


class ProgramBudget(Budget):
    """Of a script or a notebook's cell, in which no code is known to matter until it is hot."""

    def refill(self) -> None:
        super().refill()
        self.is_small, self.waits_for_heat = False, True

    def begin_statement(self) -> None:
        """Each may be a new phase, whose work adds to that of the earlier ones."""
        self.balance += _SHARE_OF_WORK * self.work
        self.wasted -= _SHARE_TO_WASTE * self.work
        self.work = 0.0
        self.top_up()


class Appraisal(Struct):
    """What tracing has shown, for the next time that its continuation is looked at."""

    cost: float
    share: float  # of CPython's work, that a graph would save
    rate: float  # that work, per arrival
    given_up_at: float = 0  # if tracing was, and so the rest is only a hope


class Prospect(Struct):
    """All that the policy needs to know of a capture."""

    effort: int
    lowering: int
    work: Work
    forecast: profit.Forecast
    breaks: bool
    recurses: bool
    may_return_early: bool

    @classmethod
    def of(cls, capture: Capture) -> Prospect:
        graph = capture.graph
        kinds = [exit_.kind for exit_ in capture.exits.values()]
        recurses = any(isinstance(node, ir.Call) and node.recurses for node in graph.walk())
        lowering, work = compile_time.of_lowering(graph), profit.work_in(graph)
        traits = ExitKind.BREAK in kinds, recurses, kinds.count(ExitKind.RETURN) > 1
        return cls(capture.effort, lowering, work, profit.forecast(capture), *traits)


class Record:
    """Of one continuation."""

    appraisal: Appraisal | None = None
    promised: float = 0  # the saving that its last graph was foreseen to make
    graphs: int = 0
    attempts: int = 0  # that were put off
    instructions: int = 0  # the most that have been seen to run from it
    pace: Pace | None = None


class Investment:
    """The decisions at one miss. This one compiles at once, and only the time limit stops it."""

    is_begun = True  # whether there is enough to trace with
    is_for_one_loop = False
    # Once it is approved:
    saving_per_run = 0  # if the counters can tell
    delay = 0  # the arrivals that CPython is to take while LLVM works

    @property
    def most_effort(self) -> int:
        """For the tracer."""
        return compile_time.limit() // compile_time.PER_EFFORT

    def give_up(self) -> NoReturn:
        """The tracer has spent that."""
        raise compile_time.OutOfTime

    def consider(self, prospect: Prospect) -> None:
        """Raises what tracing and `approve` would."""

    def approve(self, capture: Capture) -> str:
        """Gives the reason for compiling it, if one is needed, or raises the reason not to."""
        _require_in_time(compile_time.of_lowering(capture.graph))
        return ""


class CountedInvestment(Investment):
    def __init__(
        self,
        at: _frames.Continuation,
        slots: Sequence[Any],
        budget: Budget,
        record: Record,
        is_decorated: bool,
        size: Callable[[], int],
    ) -> None:
        """`size` gives the number of instructions that a trace from there would meet."""
        self._at, self._budget, self._record = at, budget, record
        self._is_start = at.outer is None and at.offset == 0
        self._is_decorated = is_decorated
        if is_decorated and budget.is_small and self._is_start and _is_main(slots[0].__code__):
            budget.is_small = False
            budget.balance -= _LOADING
        self._is_small = is_decorated and budget.is_small
        self._has_data = _has_data(slots)
        # What follows a hot loop may be cold, large, and guarded by things that keep changing.
        self.is_for_one_loop = at.loop_end > 0 and not self._is_small
        # A graph for a function's start serves this call too.
        self._foreseen, self._guessed = at.foreseen + self._is_start, at.guessed + self._is_start
        is_measuring = self._measure_pace(slots)
        self._is_called_again = is_decorated and self._is_start and at.arrivals > 1
        # What is not compiled of such a call now may never be counted again.
        self._is_of_long_call = is_decorated and budget.long_calls > 0
        self._retry = _LAST_RETRY if self._is_of_long_call else _RETRY
        self._rate: float = at.rate
        calls, saw_all = at.arrivals, at.saw_all
        is_once_a_call = is_decorated and not at.loop_end and calls <= budget.calls
        if is_once_a_call and budget.long_calls > self._is_start:
            self._is_called_again, calls, saw_all = True, budget.calls, False
            self._rate = max(at.rate, budget.long_work)
        if self._is_called_again and not saw_all:
            unseen = _MOST_UNSEEN if budget.long_calls > 1 else _UNSEEN * self._rate
            self._rate = max(self._rate, min(unseen, _MOST_UNSEEN))
            budget.work = max(budget.work, self._rate * _USUAL_CALLS * self._is_of_long_call)
        self._is_hot = self._rate * at.guessed >= _frames.HOT and not is_measuring
        if self._is_called_again:
            self._foreseen = max(_USUAL_CALLS - calls, _MORE_CALLS * calls)
        # Each graph that has not lasted makes it less likely that the next will.
        self._trust = _TRUST / 2**record.graphs
        budget.balance -= record.promised
        record.promised = 0
        budget.work = max(budget.work, at.rate * (at.arrivals + self._foreseen))
        at.was_put_off = True
        if self._is_hot:
            record.instructions = max(record.instructions, size())
        self._inherit_appraisal()
        self._for_tracing = self._share_for_tracing(slots)
        self.is_begun = self._for_tracing > 0 and (self._is_small or self._may_finish())

    def _may_finish(self) -> bool:
        """Code that is far too large for what may be spent on it is not even looked at."""
        record = self._record
        is_known = record.graphs or (record.appraisal and not record.appraisal.given_up_at)
        return bool(is_known) or self.most_effort >= _EFFORT_PER_INSTRUCTION * record.instructions

    def _inherit_appraisal(self) -> None:
        """A function that has nearly all of its caller's work, and much of its code, is as dear."""
        record = self._record
        if self._is_start and self._budget.too_dear and not (record.attempts or record.graphs):
            caller, appraisal, instructions = self._budget.too_dear
            has_work = caller.is_running() and self._rate >= _NEARLY_ALL * caller.rate > 0
            if has_work and record.instructions >= instructions / 2:
                record.appraisal = record.appraisal or appraisal

    def _measure_pace(self, slots: Sequence[Any]) -> bool:
        """Gives whether a `while` loop's end may be in sight after a few more trips."""
        at, record = self._at, self._record
        is_open = at.loop_end and not (at.is_for_loop or at.may_leave_early)
        if not (is_open and at.outer is None and at.runs == 1 and not record.graphs):
            return False
        pace = record.pace = record.pace or Pace(slots[0].__code__, at.offset, at.loop_end)
        if pace.is_measuring:
            pace.measure(at.trips, slots)
            at.last_trip = pace.last_trip
            self._foreseen = max(self._foreseen, pace.last_trip - at.trips)
            self._guessed = max(self._guessed, self._foreseen)
        return pace.is_measuring

    @property
    def _funds(self) -> float:
        return self._budget.balance + _SHARE_OF_WORK * self._budget.work

    def _repays(self, cost: float, saving: float, spent: float = 0) -> bool:
        """`saving` is per arrival. What is `spent` of the cost is gone, whatever the answer."""
        is_covered = cost <= max(self._funds, spent) + self._trust * saving * self._foreseen
        least = max(_LEAST_RETURN * cost, cost - spent - _MOST_LOSS)
        return is_covered and saving * self._guessed >= least

    def _share_for_tracing(self, slots: Sequence[Any]) -> float:
        rate, known = self._rate, self._record.appraisal
        if known and not known.given_up_at and rate > _GROWTH * known.rate:
            known = None
        if known and not self._repays(known.cost, known.share * rate):
            return 0
        is_caught_call = self._is_start and not (self._is_decorated or self._at.has_recursed)
        if is_caught_call and rate < _MARGIN * (_CATCHING - profit.overhead(Work.REAL, 1)):
            return 0  # No graph could save what it takes to reach it.
        most = 0.0
        if self._is_hot:
            covered = self._funds + self._trust * rate * self._foreseen
            most = _SHARE_FOR_TRACING * min(covered, rate * self._guessed / _LEAST_RETURN)
        is_promising = self._record.graphs or (known and not known.given_up_at)
        if not (is_promising or self._is_called_again or self._is_of_long_call):
            most = min(most, self._most_to_waste())
        if self._is_small:
            arrays = [value.size for value in slots if isinstance(value, np.ndarray)]
            at_first = _SHARE_FOR_TRACING * (self._funds + _PER_ELEMENT * sum(arrays))
            most = max(most, at_first if self._has_data else min(at_first, _FIRST_LOOK))
        least = max(_SHORTEST_TRACE, self._retry * known.given_up_at if known else 0)
        return most if most >= least else 0

    def _most_to_waste(self) -> float:
        """On a trace of which nothing is known yet."""
        budget = self._budget
        earned = _SHARE_TO_WASTE * budget.work
        left = _ALLOWANCE_TO_WASTE + earned - budget.wasted
        if left <= 0 or self._funds < _FIRST_LOOK:
            return _FIRST_LOOK if budget.owes_a_look and self._is_start else 0
        # Calls that are only assumed to come pay for one long failure, and then for short ones.
        assumed = max(1 - budget.calls / _USUAL_CALLS, 0) if budget.long_calls else 0
        if left <= assumed * earned:
            return 2 * _FIRST_LOOK
        overrun = (
            left + _FIRST_LOOK if budget.long_calls else min(left + _FIRST_LOOK, _MOST_OVERRUN)
        )
        return min(left + overrun, self._funds)

    @property
    def most_effort(self) -> int:
        return min(int(self._for_tracing / compile_time.PER_EFFORT), super().most_effort)

    def give_up(self) -> NoReturn:
        if self.most_effort == super().most_effort:
            super().give_up()
        spent = compile_time.of_tracing(self.most_effort)
        appraisal = Appraisal(self._retry * spent / _SHARE_FOR_TRACING, 1, self._rate, spent)
        self._put_off(spent, appraisal, is_too_dear=True)
        self._budget.owes_a_look = self.is_for_one_loop
        raise PutOff(f"tracing it takes over {_seconds(spent)}")

    def consider(self, prospect: Prospect) -> None:
        if prospect.effort > self.most_effort:
            self.give_up()
        self._weigh(prospect)

    def _weigh(self, prospect: Prospect) -> tuple[str, bool]:
        """Gives the verdict, and whether it is a small kernel. Or else it puts the compile off."""
        _require_in_time(prospect.lowering)
        budget, work, forecast = self._budget, prospect.work, prospect.forecast
        (tracing, cost), saving = _costs(prospect), self._saving(prospect)
        verdict = (
            f"compiling takes about {_seconds(tracing + cost)} and saves "
            f"{_seconds(saving * self._foreseen)}, or perhaps {_seconds(saving * self._guessed)}"
        )
        foreseen = self._trust * saving * self._foreseen
        # The first lines of a `main` only set up the work.
        is_kernel = self._is_small and (self._has_data or not prospect.breaks)
        is_kernel &= tracing + cost <= self._funds + foreseen and not forecast.may_lose
        repays = work is not Work.NONE and self._repays(tracing + cost, saving, tracing)
        # What a graph with breaks saves is too unsure for it to be compiled at a likely loss.
        likely = saving * self._guessed if tracing + cost <= _MOST_AT_A_GUESS else foreseen
        repays &= not prospect.breaks or likely >= tracing + cost
        if not (is_kernel or repays):
            rate = max(self._rate, saving)
            self._at.least_rate = int(saving) if self._is_start else 0
            appraisal = Appraisal(tracing + cost, saving / max(rate, 1), rate)
            self._put_off(tracing, appraisal, is_too_dear=saving > 0 and not prospect.breaks)
            if not prospect.breaks:  # The loop around it may well repay a trace.
                budget.wasted -= forecast.share * tracing
            raise PutOff(verdict)
        return verdict, is_kernel

    def approve(self, capture: Capture) -> str:
        budget, prospect = self._budget, Prospect.of(capture)
        verdict, is_kernel = self._weigh(prospect)
        (tracing, cost), saving = _costs(prospect), self._saving(prospect)
        foreseen = self._trust * saving * self._foreseen
        foreseen -= (1 - _REINVESTED) * max(foreseen - tracing - cost, 0)
        self._record.appraisal, self._record.promised = None, foreseen
        self._record.graphs += 1
        budget.balance += foreseen - tracing - cost
        budget.compiles += 1
        if foreseen >= tracing + cost:  # The program's other phases may well gain too.
            budget.wasted -= min(max(budget.wasted, 0), _ALLOWANCE)
        if not self._is_decorated:
            budget.reserve = max(budget.reserve, _RESERVE)
        if self._is_start and not self._is_small:
            budget.top_up()  # What calls it has to be counted anew.
        if not prospect.breaks and self._rate:
            self.saving_per_run = int(saving * self._trips_per_run)
        # Where the trips are sure, the sooner the better, and a later process need not wait at all.
        if not is_kernel and foreseen < cost and self._rate >= _LEAST_RATE_FOR_DELAY:
            delay = int(min(_SHARE_OF_LLVM * cost / self._rate, self._guessed / 4))
            self.delay = delay if delay > self._foreseen else 0
        return verdict

    def _put_off(self, spent: float, appraisal: Appraisal, is_too_dear: bool) -> None:
        if is_too_dear and self._is_start and not self._is_decorated:
            self._budget.too_dear = self._at, appraisal, self._record.instructions
        self._record.appraisal = appraisal
        self._record.attempts += 1
        self._budget.balance -= spent
        self._budget.wasted += spent
        self._budget.is_small = self._budget.owes_a_look = False

    def _saving(self, prospect: Prospect) -> float:
        """Per arrival. A graph cannot say how long its `while` loops run, or how often a loop's
        header is reached, and the counters cannot say how much of the work it takes over."""
        least, most, utmost, share, overhead, _ = prospect.forecast
        most = utmost if self._is_of_long_call else most
        if self._at.has_recursed and prospect.recurses:
            return share * self._rate  # One run of the graph takes the place of many arrivals.
        # Only the counters know how far into a callee its calls usually get.
        is_unsure = prospect.may_return_early and not self._is_decorated
        if not self._is_start or self._at.has_later_entries or is_unsure:
            least = 0
        trips = self._trips_per_run
        if prospect.breaks:
            share, trips = share / 2, 1  # the rest is for other graphs, or for CPython
        if self._is_start and not self._is_decorated:
            overhead += _CATCHING + _MAKING_FRAMES * prospect.breaks
        return max(max(least, min(share * self._rate, most)) - _MARGIN * overhead / trips, 0)

    @property
    def _trips_per_run(self) -> float:
        return max(self._at.trips / max(self._at.runs, 1), 1)


def _is_main(code: CodeType) -> bool:
    takes_arguments = code.co_argcount or code.co_kwonlyargcount or code.co_flags & _VARIADIC
    return not takes_arguments and instructions_in(code) > _LONGEST_WITHOUT_ARGUMENTS


def _has_data(slots: Sequence[Any]) -> bool:
    _, *values = slots
    return not all(value is EMPTY or type(value) in (int, float, str, bool) for value in values)


def _require_in_time(lowering: int) -> None:
    if lowering > compile_time.limit():
        raise compile_time.OutOfTime


def _costs(prospect: Prospect) -> tuple[int, int]:
    """Of tracing, and of the rest."""
    lowering = 0 if prospect.work is Work.NONE else prospect.lowering
    return compile_time.of_tracing(prospect.effort), lowering


def _seconds(nanoseconds: float) -> str:
    return f"{nanoseconds / SECOND:.3f} s"
