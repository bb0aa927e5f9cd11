"""Internal. Keeps personal data and secrets away from models, logs and traces."""
