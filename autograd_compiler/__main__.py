"""`python -m autograd_compiler` is the command line."""

import sys

from autograd_compiler.cli import main

sys.exit(main())
