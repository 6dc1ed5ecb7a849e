"""What outlives a verification: the journal, champions, and their mirror in MLflow."""
