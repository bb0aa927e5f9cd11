agents:
  support:
    - {tool_calls: [{name: track_parcel, arguments: {question: "{{input}}"}}], delay_ms: 400}
    - {text: "{{last_result}}", delay_ms: 900}
  editor:
    - {text: Thank you for asking. We have looked into your parcel., delay_ms: 600}
