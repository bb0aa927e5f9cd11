name: reply
stages:
  - {name: draft, agent: support}
  - {name: edit, agent: editor, context: {include: [input, previous_stage_output]}}
