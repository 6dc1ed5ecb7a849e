"""`farm capture`: regions that are made from the modules of a served model."""
