"""Arrays that are split over MPI ranks. It needs mpi4py: `pip install framejit[mpi]`.

There are no collectives here to call: compiled code uses mpi4py's own, which `rows.py` captures.
"""

from framejit.distributed.shards import global_shape, shard

__all__ = ["global_shape", "shard"]
