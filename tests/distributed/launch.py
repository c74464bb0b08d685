import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
needs_mpi = pytest.mark.skipif(
    not (find_spec("mpi4py") and shutil.which("mpiexec")), reason="needs mpi4py and mpiexec"
)
# The ranks stay on this machine, for MPICH and for Open MPI, and share its cores.
_ENVIRONMENT = {
    "UCX_TLS": "self,sm",
    "HYDRA_IFACE": "lo" if sys.platform == "linux" else "lo0",
    "MPIEXEC_TIMEOUT": "150",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "FRAMEJIT_NUM_THREADS": "1",
}


def run_on_ranks(ranks, *arguments, **variables):
    """Run Python on each rank. An exception on one aborts all. Returns what they printed."""
    command = ["mpiexec", "-n", str(ranks), sys.executable, "-m", "mpi4py", *arguments]
    environment = os.environ | _ENVIRONMENT | variables
    done = subprocess.run(
        command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=180
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr
