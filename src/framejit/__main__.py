"""`python -m framejit {run,doctor,cache}`."""

from __future__ import annotations

import argparse
import sys
from importlib import import_module


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="python -m framejit")
    commands = top.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose)

    run = command("run", "run a script, compiling its hot NumPy functions with no edit to it")
    run.add_argument("-v", "--verbose", action="store_true", help="say what was compiled")
    # One list, so that argparse reads none of the script's own arguments, not even `--`.
    run.add_argument("script", nargs=argparse.REMAINDER, help="the script and its arguments")
    command("doctor", "describe this installation, and check that it can compile")
    cache = command("cache", "show or clear the disk cache")
    cache.add_argument("action", nargs="?", choices=("info", "clear"), default="info")
    return top


def main() -> int:
    arguments = vars(parser().parse_args())
    return int(import_module(f"framejit.commands.{arguments.pop('command')}").main(**arguments))


if __name__ == "__main__":
    sys.exit(main())
