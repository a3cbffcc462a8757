"""The hot path: mailboxes, and the workers that give them turns. It knows no service."""
