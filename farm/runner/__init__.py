"""The candidate's side: the process that builds, calls and times its code."""
