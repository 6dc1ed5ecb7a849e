"""The JSON formats of FlashInfer-Bench and SOL-ExecBench. Nothing here loads torch."""
