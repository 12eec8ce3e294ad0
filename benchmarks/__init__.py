"""Speed, quality and memory against baseline libraries. `python -m benchmarks --help` lists the suites."""
