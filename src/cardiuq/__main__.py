"""`python -m cardiuq`, which is how the workflow's jobs call the command line."""

import atexit
import gc
import os
import sys

from cardiuq.study.forking import ADDRESS, hand_over

if sys.argv[1:2] == ["stage"] and ADDRESS in os.environ:
    hand_over()

from cardiuq.cli import main

# A job is mostly imports. Searching their objects for cycles, early and again at exit, takes a sixth of it.
gc.set_threshold(200_000)
atexit.register(gc.freeze)
main()
