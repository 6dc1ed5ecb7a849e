"""Drawing a task's inputs."""
