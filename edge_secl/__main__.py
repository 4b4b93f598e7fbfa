"""Starts the command line. `doctor` first looks for what would stop it from starting."""

import sys


def main() -> None:
    if sys.argv[1:2] == ["doctor"]:
        from edge_secl.device import installation

        if faults := installation.faults():
            print(installation.render(faults, as_json="--json" in sys.argv))
            sys.exit(1)

    from edge_secl import cli

    cli.main()


if __name__ == "__main__":
    main()
