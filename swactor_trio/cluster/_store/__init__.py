"""Where durable actors are kept. It knows rows and bytes, and nothing of actors."""
