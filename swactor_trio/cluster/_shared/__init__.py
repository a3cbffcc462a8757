"""What several nodes need in order to share a store: membership, shards, and traffic."""
