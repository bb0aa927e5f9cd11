"""Run LLM agent jobs at scale."""
