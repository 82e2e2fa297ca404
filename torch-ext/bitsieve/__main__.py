"""`python -m bitsieve`: describe this machine, and check that the kernels work on it."""

import sys

from ._report import report

if __name__ == "__main__":
    sys.exit(0 if report() else 1)
