"""The journal, as people browse it in MLflow."""
