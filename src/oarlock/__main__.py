"""`python -m oarlock`."""

from oarlock.cli import main

main()
