"""`python -m cardiuq`, which is how the workflow's jobs call the command line."""

from cardiuq.cli import main

main()
