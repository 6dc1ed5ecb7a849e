"""Other benchmarks' formats of tasks and candidates. Nothing here loads torch."""
