"""The machine: its devices, tools, files and locks."""
