"""The counters behind `framejit.stats()`."""

from __future__ import annotations

from dataclasses import asdict, dataclass

from framejit.frameeval import _frames


@dataclass
class Stats:
    graphs: int = 0  # compiled, leaving out those with no work in them
    graph_breaks: int = 0  # distinct, by function and inline stack
    recompiles: int = 0
    kernels: int = 0  # outermost loop nests
    side_exits: int = 0  # times that a check failed or an extern raised
    disk_hits: int = 0
    internal_errors: int = 0
    compile_seconds: float = 0.0


class Counters(Stats):
    """Side exits are counted in C, so that field holds the count at the last reset."""

    def snapshot(self) -> Stats:
        stats = Stats(**asdict(self))
        stats.side_exits = _frames.count_side_exits() - self.side_exits
        return stats

    def reset(self) -> None:
        vars(self).update(asdict(Stats(side_exits=_frames.count_side_exits())))


counters = Counters()
