name: summarize
description: Summarizes one section.
input_schema:
  type: structured
  fields:
    - {name: heading, type: text, required: true}
    - {name: paragraphs, type: array, required: true}
stages:
  - {name: summary, agent: summarizer}
