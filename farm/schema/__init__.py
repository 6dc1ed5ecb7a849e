"""What the farm is asked for, and what it answers: options, records and errors."""
