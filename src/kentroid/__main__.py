"""`python -m kentroid`."""

from kentroid.cli import main

main()
