"""The IR's interpreter with one more rule for each op of `gpu_ops.py`: what launches mean.

A kernel's threads take turns, last first, and each runs until it has to wait for others. So a
missing barrier gives a wrong result on every run, and threads that wait at different ones fail.
"""

import threading
import types

import numpy as np

from framejit.codegen_gpu.kernels import gpu_ops
from framejit.ir import InvalidGraph
from framejit.ir.interpreter import Interpreter, Left, window


class LaunchInterpreter(Interpreter):
    def __init__(self, wave):
        super().__init__({})
        self.wave = wave

    def call(self, graph, inputs):
        self.bind(graph.inputs, inputs)
        try:
            self.run(graph.prologue)
            self.run(graph.body)
        except Left as left:
            return left.outcome

    def run_launch(self, node):
        if node.sharing:
            self._run_together(node)
            return
        cooperates = any(
            isinstance(n, (gpu_ops.Barrier, gpu_ops.Shuffle, gpu_ops.Ballot)) for n in node.walk()
        )
        for group in reversed(range(self.get(node.groups))):
            shared = {}
            threads = [_GpuThread(self, node, group, k, shared) for k in range(node.threads)]
            if cooperates:
                self._take_turns(threads)
                if any(thread.waits_at for thread in threads):
                    raise InvalidGraph("not all threads reach the same barrier or shuffle")
            else:
                for thread in reversed(threads):
                    thread.run(node.body)

    def _take_turns(self, threads):
        waves = [threads[k : k + self.wave] for k in range(0, len(threads), self.wave)]
        ready = threads
        while ready:
            for thread in reversed(ready):
                thread.resume()
            met = [team for team in waves if _have_met(team, in_wave=True)]
            met += [threads] * _have_met(threads, in_wave=False)
            for team in met:
                offers = [thread.offer for thread in team]
                for thread in team:
                    thread.offers = offers
            ready = [thread for team in met for thread in team]

    def _run_together(self, node):
        count, groups = min(self.get(node.groups), 2), []
        for group in reversed(range(count)):
            shared = {}
            groups.append([_GpuThread(self, node, group, k, shared) for k in range(node.threads)])
        while True:
            for threads in groups:
                self._take_turns(threads)
            met, *others = {thread.waits_at for threads in groups for thread in threads}
            if others or not (met is None or isinstance(met, gpu_ops.GridBarrier)):
                raise InvalidGraph("not all threads reach the same barrier or shuffle")
            if met is None:
                return

    def run_vendor_call(self, node):
        """The fake libraries take the host's memory as the device's."""
        roots = [self.get(root).ctypes.data for root in node.reads]
        numbers = [int(self.get(x)) for x in node.args[len(roots) :]]
        addresses = map(sum, zip(roots, numbers, strict=False))
        caller = types.SimpleNamespace(stream=0, stream_key=0, work_space=self._work_space)
        returned = node.function(caller, *addresses, *numbers[len(roots) :])
        self.bind(node.results, [returned][: len(node.results)])

    def _work_space(self, size):
        self._space = np.empty(size, np.uint8)
        return self._space.ctypes.data

    def run_gemm(self, node):
        batch, rows, depth, columns = (
            self.get(size) for size in (node.batch, node.rows, node.depth, node.columns)
        )

        def matrices(root, dtype, shape, start, leading, step, transposed=False):
            strides = (1, self.get(leading)) if transposed else (self.get(leading), 1)
            offset, strides = self.get(start) // dtype.itemsize, (self.get(step), *strides)
            return window(self.get(root), dtype, offset, (batch, *shape), strides, True)

        left = node.left_start, node.left_leading, node.left_step, node.left_transposed
        right = node.right_start, node.right_leading, node.right_step, node.right_transposed
        result = node.result_dtype, (rows, columns), node.start, node.leading, node.step
        matrices(node.array, *result)[...] = np.matmul(
            matrices(node.left, node.dtype, (rows, depth), *left).astype(node.result_dtype),
            matrices(node.right, node.dtype, (depth, columns), *right).astype(node.result_dtype),
        )

    def run_misalignment(self, node):
        self.values[node.result] = self.get(node.array).ctypes.data % 16

    def run_either_array(self, node):
        self.values[node.result] = self.get(
            node.then if self.get(node.condition) else node.otherwise
        )


def _have_met(team, in_wave):
    node = team[0].waits_at
    if node is None or any(thread.waits_at is not node for thread in team):
        return False
    if isinstance(node, gpu_ops.GridBarrier):
        return False
    return in_wave == (isinstance(node, gpu_ops.Shuffle | gpu_ops.Ballot) or node.wave)


class _GpuThread(Interpreter):
    def __init__(self, host, launch, group, number, shared):
        super().__init__(dict(host.values))
        self.launch, self.group, self.number, self.shared = launch, group, number, shared
        self.waits_at = self.offer = self.offers = self._stack = self._error = None

    # A Python thread holds this one's place in the kernel, but only one of them runs at a time.

    def resume(self):
        if self._stack is None:
            self._paused, self._resumed = threading.Semaphore(0), threading.Semaphore(0)
            self._stack = threading.Thread(target=self._run_kernel, daemon=True)
            self._stack.start()
        else:
            self._resumed.release()
        self._paused.acquire()
        if self._error:
            raise self._error

    def _run_kernel(self):
        try:
            self.run(self.launch.body)
        except Exception as error:
            self._error = error
        self._paused.release()

    def _meet(self, node, offer=None):
        """Wait for the others, and return what each of them has offered."""
        self.waits_at, self.offer = node, offer
        self._paused.release()
        self._resumed.acquire()
        self.waits_at = None
        return self.offers

    def run_barrier(self, node):
        self._meet(node)

    run_grid_barrier = run_barrier

    def run_group_count(self, node):
        self.values[node.result] = min(self.get(self.launch.groups), 2)

    def run_choose_array(self, node):
        chosen = node.chosen if self.get(node.condition) else node.otherwise
        self.values[node.result] = self.get(chosen)

    def run_shuffle(self, node):
        self.values[node.result] = self._meet(node, self.get(node.value))[self.get(node.lane)]

    def run_ballot(self, node):
        votes = self._meet(node, self.get(node.condition))
        self.values[node.result] = node.result.dtype.type(
            sum(int(x) << k for k, x in enumerate(votes))
        )

    def run_thread_id(self, node):
        self.values[node.result] = self.number

    def run_group_id(self, node):
        self.values[node.result] = self.group

    def run_local_buffer(self, node):
        unset = np.full(node.size, 0xFF, np.uint8)
        self.values[node.result] = self.shared.setdefault(node, unset) if node.shared else unset

    def _elements(self, node):
        root, offset = self.get(node.array), int(self.get(node.offset))
        dtype, width = node.elements[0].dtype, len(node.elements)
        if offset % width and not self.get(self.launch.misaligned):
            raise InvalidGraph(f"a vector of {width} elements starts at offset {offset}")
        elements = window(root, dtype, offset, [width], [1], True)
        (low, high), (start, end) = map(np.lib.array_utils.byte_bounds, (root, elements))
        if start < low or end > high:
            raise InvalidGraph(f"offset {offset} is outside its array")
        return elements

    def run_kernel_load(self, node):
        self.bind(node.results, self._elements(node))

    def run_kernel_store(self, node):
        self._elements(node)[:] = [self.get(value) for value in node.values]

    def run_atomic_update(self, node):
        self.run_kernel_load(node)
        getattr(np, node.fn).at(self._elements(node), 0, self.get(node.value))

    def run_compare_and_swap(self, node):
        self.run_kernel_load(node)
        if self.get(node.result) == self.get(node.expected):
            self._elements(node)[0] = self.get(node.value)
