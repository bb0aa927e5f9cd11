"""What an operator looks after: tenants, keys, definitions' versions, backups and the secret key."""
