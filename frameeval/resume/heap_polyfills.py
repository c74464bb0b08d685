"""`heapq` for objects with a `__lt__` of their own, which are compared and moved in its order."""

# mypy: disallow-untyped-defs=False, check-untyped-defs=False

import heapq

from framejit.frameeval.resume.polyfills import resumable


@resumable
def _is_less(heap, first, second):
    size = len(heap)
    is_less = bool(heap[first] < heap[second])
    if len(heap) != size:
        raise RuntimeError("list changed size during iteration")
    return is_less


@resumable
def _rise(heap, top, position):
    while position > top:
        parent = (position - 1) >> 1
        if not _is_less(heap, position, parent):
            return
        heap[parent], heap[position] = heap[position], heap[parent]
        position = parent


@resumable
def _sink(heap, top):
    """It goes all the way down, and then rises to its place."""
    position, end = top, len(heap)
    while position < end >> 1:
        child = 2 * position + 1
        if child + 1 < end and not _is_less(heap, child, child + 1):
            child += 1
        heap[child], heap[position] = heap[position], heap[child]
        position = child
    _rise(heap, top, position)


@resumable
def heappush(heap, item):
    heap.append(item)
    _rise(heap, 0, len(heap) - 1)


@resumable
def heapreplace(heap, item):
    if not heap:
        raise IndexError("index out of range")
    least, heap[0] = heap[0], item
    _sink(heap, 0)
    return least


@resumable
def heappop(heap):
    if not heap:
        raise IndexError("index out of range")
    last = heap.pop()
    return heapreplace(heap, last) if heap else last


@resumable
def heappushpop(heap, item):
    return heapq.heapreplace(heap, item) if heap and heap[0] < item else item


@resumable
def heapify(heap):
    for position in range((len(heap) >> 1) - 1, -1, -1):
        _sink(heap, position)
