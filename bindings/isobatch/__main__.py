"""`python -m isobatch` runs the command line."""

from isobatch._cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
