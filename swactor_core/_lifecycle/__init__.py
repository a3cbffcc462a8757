"""How actors and the runtime begin, fail and end."""
