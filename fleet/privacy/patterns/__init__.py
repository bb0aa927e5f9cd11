"""The default detector: personal data that can be told by its shape, a checksum or the words before it."""
