"""The `basicsr` command, which BasicSR itself does not install."""

import argparse
import sys
from collections.abc import Sequence

from .encoding import restart_in_utf8_mode
from .errors import format_cli_errors


def main(argv: Sequence[str] | None = None) -> None:
    """Run `basicsr train` or `basicsr test`, with every class that your script has registered.

    Args:
        argv: The command-line arguments. By default, those of this process.

    Raises:
        SystemExit: With a message for bad input, a full disk or divergence, and with 128 plus the signal's
            number when a signal stops the run. A run that succeeds returns None.

    Example:
        >>> main(["train", "-opt", "my.yml", "--force_yml", "train:total_iter=20"])  # doctest: +SKIP
    """
    if argv is None:
        restart_in_utf8_mode()
    parser = argparse.ArgumentParser(prog="basicsr", description="Run BasicSR's pipelines on an option file.")
    parser.add_argument("command", choices=["train", "test"])
    parser.add_argument("flags", nargs=argparse.REMAINDER, help="-opt FILE and more: basicsr train --help")
    tokens = list(sys.argv[1:] if argv is None else argv)
    # torch.distributed.launch puts --local-rank=N first. The same rank is in the environment.
    arguments = parser.parse_args([token for token in tokens if not token.startswith("--local-rank=")])
    with format_cli_errors():
        from ..training.options.arguments import build_parser
        from ..training.options.keys import check_keys

        if "basicsr" not in sys.modules:  # Loading it takes seconds.
            flags = build_parser(arguments.command).parse_args(arguments.flags)
            check_keys(flags.opt, flags.force_yml)

        from datasets_prep.catalogue import get_prepare_command

        from ..training import launcher

        if arguments.command == "train":
            launcher.train(arguments.flags, get_prepare_command, owns_process=argv is None)
        else:
            launcher.test(arguments.flags, get_prepare_command)
