"""Choosing the nests that join a product's kernel: the one after it, and those before it.

The kernel takes the place of the nest that reads the product, so the product and its prologues move
down past whatever lies between.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from framejit import ir, logs
from framejit.codegen_gpu.hardware import GpuTarget, NeedsHost
from framejit.codegen_gpu.kernels import gpu_ops
from framejit.codegen_gpu.kernels.kernel import require_support
from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder
from framejit.codegen_gpu.library.matmul import blas_takes
from framejit.codegen_gpu.library.tensor_products import Operand, Product, plan_product
from framejit.codegen_gpu.tiles.fused_nests import EpilogueNest, PrologueNest
from framejit.compiler import tuning
from framejit.ir import ArrayType, Node, Value
from framejit.ir.dataflow import walk


def plan_fused_products(b: KernelBuilder, nodes: Sequence[Node]) -> dict[Node, list[Node]]:
    """For some of a region's nodes, what takes their place. The rest are planned one by one."""
    planned: dict[Node, list[Node]] = {}
    for node in nodes:
        if isinstance(node, ir.Matmul) and (product := Product.of(node, b.target)):
            b.origin = node.origin
            planned |= _Fusion(b, nodes, node, product, planned).plan()
        elif isinstance(node, gpu_ops.Step) and node.has_epilogue:
            b.origin = node.origin
            planned |= _plan_step(_Neighbours(b, nodes, node, planned), node)
    return planned


def _touches(node: Node, root: Value) -> bool:
    if isinstance(node, ir.AnyView):
        return False
    return any(x.is_array and x.root is root for child in node.walk() for x in child.uses())


class _Neighbours:
    def __init__(
        self, b: KernelBuilder, nodes: Sequence[Node], node: Node, taken: Collection[Node]
    ) -> None:
        self.b, self.nodes, self.node, self.taken = b, nodes, node, taken
        self.last = node  # which the kernel replaces

    def can_wait(self, start: Node, reads: Sequence[Value]) -> bool:
        """Whether these arrays are as they were at a node, until the kernel has ended."""
        aliases, nodes = self.b.aliases, self.nodes
        between = nodes[nodes.index(start) + 1 : nodes.index(self.last) + 1]
        if any(isinstance(node, (ir.Extern, ir.SerialLoop)) for node in walk(between)):
            return False
        return not aliases.any_overlap(reads, aliases.changed_by(*between))

    def epilogue(self, result: Value, layout: ArrayType) -> EpilogueNest | None:
        node = self.node
        later = self.nodes[self.nodes.index(node) + 1 :]
        loop = next((each for each in later if _touches(each, result)), None)
        if not isinstance(loop, ir.Forall) or loop in self.taken:
            return None
        self.last = loop
        if self.can_wait(node, [x for x in node.reads if x is not result]):
            if after := EpilogueNest.find(self.b, loop, result, layout):
                return after
        self.last = node
        return None

    def launches(self, plan: Callable[[], None]) -> list[Node] | None:
        try:
            with self.b.collecting() as kernel:
                plan()
            for launch in walk(kernel):
                if isinstance(launch, gpu_ops.Launch):
                    require_support(launch, self.b.target)
        except NeedsHost:
            return None
        return kernel


def _plan_step(fusion: _Neighbours, node: gpu_ops.Step) -> dict[Node, list[Node]]:
    b, arrays = fusion.b, node.reads

    def after(layout: ArrayType) -> EpilogueNest:
        return fusion.epilogue(arrays[0], layout) or EpilogueNest.storing(b, arrays[0], layout)

    kernel = fusion.launches(lambda: node.plan(b, arrays, *node.args[len(arrays) :], after=after))
    return {} if kernel is None else {node: [], fusion.last: kernel}


class _Fusion(_Neighbours):
    node: ir.Matmul

    def __init__(
        self,
        b: KernelBuilder,
        nodes: Sequence[Node],
        node: ir.Matmul,
        product: Product,
        taken: Collection[Node],
    ) -> None:
        super().__init__(b, nodes, node, taken)
        self.product = product

    def plan(self) -> dict[Node, list[Node]]:
        b, node = self.b, self.node
        after = self.epilogue(node.result, self.product.result)
        prologues = [self.prologue(side) for side in (0, 1)]
        loops = [found[0] for found in prologues if found]
        cost = after.cover.cost if after else 0
        product = self.product._replace(epilogue_cost=cost, has_prologue=bool(loops))
        if blas_takes(b, node) and not _beats_blas(product, b.target, len(loops)):
            return {}

        def plan() -> None:
            nest = after or EpilogueNest.storing(b, node.result, product.result)
            plan_product(b, product, nest, [found[1] if found else None for found in prologues])

        if (kernel := self.launches(plan)) is None:
            return {}
        with b.collecting() as allocation:
            b.allocate(node.result)
        count = len(loops) + (self.last is not node)
        logs.log("fusion", f"The product at {node.origin} uses tensor cores, with {count} nest(s).")
        planned: dict[Node, list[Node]] = {loop: [] for loop in (*loops, self.last)}
        planned[node] = allocation
        planned[self.last] = planned[self.last] + kernel
        return planned

    def prologue(self, side: int) -> tuple[Node, PrologueNest] | None:
        """Each tile computes its own operands, which pays only if few tiles share them."""
        b, product = self.b, self.product
        operand = (product.left, product.right)[side]
        root, tiling = operand.root, product._replace(has_prologue=True).tiling(b.target)
        batch, rows, columns, _ = product.sizes
        counts = -(-rows // tiling.rows), -(-columns // tiling.columns)
        is_busy = 2 * batch * counts[0] * counts[1] >= b.target.processors
        if counts[1 - side] > 1 or not is_busy or product.left.root is product.right.root:
            return None
        users = [node for node in self.nodes if _touches(node, root)]
        if len(users) != 2 or not isinstance(root.node, ir.Empty) or root.node not in self.nodes:
            return None
        if not isinstance(loop := users[0], ir.Forall) or loop in self.taken:
            return None
        before = PrologueNest.find(b, loop, root, operand.stored)
        if before is None or users[1] is not self.node or not _suits(operand, before):
            return None
        reads = [a.root for a in before.cover.nest.accesses if a.root is not root]
        return (loop, before) if self.can_wait(loop, reads) else None


def _beats_blas(product: Product, target: GpuTarget, prologues: int) -> bool:
    """Against the vendor's product, and a kernel for each nest that we would fuse."""
    nests = prologues + bool(product.epilogue_cost)
    if not (target.has_wgmma and (nests or product.promotes)):
        return False
    batch, rows, columns, terms = product.sizes
    size, elements = product.left.dtype.itemsize, batch * rows * columns
    operands = batch * (rows + columns) * terms * size * tuning.GPU_BYTE_TIME
    theirs = max(
        elements * (terms * size / 2 + tuning.GPU_TILE_OVERHEAD) / target.processors, operands
    )
    if product.epilogue_cost:
        traffic = 2 * product.result.dtype.itemsize * tuning.GPU_BYTE_TIME
        work = product.epilogue_cost * tuning.GPU_ELEMENTWISE_TERMS / target.processors
        theirs += elements * max(traffic, work)
    theirs += 2 * operands * bool(prologues) + nests * tuning.GPU_LAUNCH_TIME
    allowance = tuning.GPU_PROMOTION_WORTH if product.promotes else 1
    return product.time(product.tiling(target), target) < theirs * allowance


def _suits(operand: Operand, before: PrologueNest) -> bool:
    """Whether one warpgroup can keep up with the products."""
    is_direct = operand.dtype == operand.type.dtype and operand.stored.strides[-1] == 1
    return is_direct and before.cover.cost <= tuning.GPU_PROLOGUE_COST
