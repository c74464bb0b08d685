"""Linux on 64-bit Arm: built with GCC, and run under qemu-user."""

import os
import subprocess
from collections.abc import Sequence

from tools.platforms.environment import VERSION, Platform, write_bytecode

# A common server core with NEON only. By default qemu also has SVE and signed pointers, both slow.
CPU = "neoverse-n1"
QEMU = "qemu-aarch64 -L /usr/aarch64-linux-gnu"


class Aarch64(Platform):
    system, conda_name = "linux", "linux-aarch64"
    wheel_tags = "manylinux_2_28_aarch64", "manylinux_2_27_aarch64", "manylinux2014_aarch64"
    extension_suffix = f".cpython-{VERSION.replace('.', '')}-aarch64-linux-gnu.so"
    debian_packages = "qemu-user", "gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"
    short_tests = *Platform.short_tests, "tests/platforms/test_mach_o.py"

    def compiler(self) -> list[str]:
        return ["aarch64-linux-gnu-gcc"]

    def mend(self) -> None:
        # It takes this script for its executable, so that its children are emulated too.
        launcher = self.python / "bin" / "emulated-python"
        launcher.write_text(f'#!/bin/sh\nexec {QEMU} -0 "$0" "${{0%/*}}/python{VERSION}" "$@"\n')
        launcher.chmod(0o755)
        write_bytecode(self.python / self.library_folder)
        write_bytecode(self.packages)

    def run(self, arguments: Sequence[str]) -> int:
        command = [self.python / "bin" / "emulated-python", *arguments]
        ours = {"CC": self.compiler()[0], "TEST_QEMU": QEMU}
        return subprocess.call(command, env={"QEMU_CPU": CPU} | os.environ | ours)
