"""The `eaformer-setup` command. It uses argparse because it is what installs typer."""

import argparse
from pathlib import Path

from ..installer import set_up_environment
from ..offline import collect_wheelhouse, install_wheelhouse
from .errors import format_cli_errors


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="eaformer-setup",
        description="Install whatever EAFormer and BasicSR lack in this Python environment, and replace an "
        "OpenCV that cannot load or a TensorBoard that cannot start.",
    )
    parser.add_argument(
        "extras", nargs="*", metavar="EXTRA", help="also install: app, lpips, onnx, spandrel, wandb or dev"
    )
    offline = parser.add_argument_group("for a Linux node without internet, run in a clone")
    wheelhouse_flags = offline.add_mutually_exclusive_group()
    wheelhouse_flags.add_argument(
        "--collect-kit", type=Path, metavar="DIRECTORY", help="collect the wheels that it lacks"
    )
    wheelhouse_flags.add_argument("--install-kit", type=Path, metavar="DIRECTORY", help="there: install them")
    offline.add_argument("--python", default="3.12", help="the node's Python (default: %(default)s)")
    offline.add_argument("--machine", default="x86_64", help="its `uname -m` (default: %(default)s)")
    offline.add_argument("--venv", type=Path, default=Path(".venv"), help="where to install (default: .venv)")
    arguments = parser.parse_args(argv)
    if arguments.extras and (arguments.collect_kit or arguments.install_kit):
        parser.error("extras cannot be combined with --collect-kit or --install-kit")
    with format_cli_errors():
        if arguments.collect_kit:
            collect_wheelhouse(arguments.collect_kit, arguments.python, arguments.machine)
            print(f"The wheelhouse is in {arguments.collect_kit}. Copy it to the node with this clone.")
            return
        if arguments.install_kit:
            install_wheelhouse(arguments.install_kit, arguments.venv)
        else:
            set_up_environment(arguments.extras)
    print("EAFormer and BasicSR are ready.")


if __name__ == "__main__":
    main()
