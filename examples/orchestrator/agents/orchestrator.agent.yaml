name: orchestrator
description: Splits a document, has each section summarized, and merges the summaries.
system_prompt: |
  You write the digest of a document that is too long to summarize in one piece.
  1. Call split_document.
  2. Call studio_run once, with the pipeline summarize and the sections as its inputs.
  3. Give its results to merge_summaries, and answer with exactly what that returns.
tools: [split_document, studio_run, merge_summaries]
pipelines: [summarize]
limits:
  max_cost: 0.50 # dollars, for this run and all its children together
  max_children: 100
