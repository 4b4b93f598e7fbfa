"""Starts the command line. `doctor` first looks for what would stop it from starting."""

import sys
from contextlib import suppress

from edge_secl.core.streams import guard_streams
from edge_secl.errors import EdgeSeclError

SERVERS = (["serve"], ["bridge"])  # what they print is a log, and their results go elsewhere


def main() -> None:
    guard_streams(output_is_vital=sys.argv[1:2] not in SERVERS)
    if sys.argv[1:2] == ["doctor"]:
        from edge_secl.device import installation

        if faults := installation.faults():
            with suppress(EdgeSeclError):
                print(installation.render(faults, as_json="--json" in sys.argv))
            sys.exit(1)

    from edge_secl import cli

    cli.main()


if __name__ == "__main__":
    main()
