# The mock model's replies, in order. The tools and the child runs are real.
agents:
  orchestrator:
    - tool_calls: [{name: split_document}]
    - tool_calls: [{name: studio_run, arguments: {pipeline: summarize, inputs: "{{last_result}}"}}]
    - tool_calls: [{name: merge_summaries, arguments: {results: "{{last_result}}"}}]
    - text: "{{last_result}}"
  summarizer:
    - text: "{{input.heading}}: {{input.paragraphs.0}}"
