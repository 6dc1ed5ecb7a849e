"""The dispatcher, which queues verifications and places them on devices."""
