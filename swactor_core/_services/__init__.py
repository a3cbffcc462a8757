"""What an actor can ask of the runtime, one job to a module."""
