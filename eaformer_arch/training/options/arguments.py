"""The flags of `basicsr train` and `basicsr test`."""

import argparse
from pathlib import Path

from ...files.user_modules import IMPORT_HELP


def build_parser(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"basicsr {command}")
    parser.add_argument("-opt", "--opt", type=Path, required=True, metavar="FILE", help="the option file")
    parser.add_argument(
        "--auto_resume", "--auto-resume", action="store_true", help="resume from the newest valid checkpoint"
    )
    parser.add_argument(
        "--force_yml",
        "--force-yml",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY:KEY=VALUE",
        help="override options",
    )
    parser.add_argument("--import", dest="imports", action="append", metavar="MODULE", help=IMPORT_HELP)
    parser.add_argument("--debug", action="store_true", help="log every iteration; save and validate every 8")
    parser.add_argument(
        "--launcher",
        choices=["none", "pytorch", "slurm"],
        default="none",
        help="slurm: for ranks that srun starts. Not needed with torchrun",
    )
    parser.add_argument("--local_rank", "--local-rank", help=argparse.SUPPRESS)
    return parser
