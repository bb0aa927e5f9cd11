"""Internal. The producer: everything that the Python client, the HTTP API and the command line ask of a fleet."""
