"""The rules around one verification: its record, retries, reuse and the canary."""
