"""Internal. The HTTP API, thin over the client."""
