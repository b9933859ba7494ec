"""`python -m canfuse` is the same as `canfuse`."""

from canfuse.cli.main import main

main()
