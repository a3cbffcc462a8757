"""`python -m swactor_trio.cluster STORE`."""

import sys

from ._operator import main

if __name__ == "__main__":
    sys.exit(main())
