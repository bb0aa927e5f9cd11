name: summarizer
system_prompt: |
  You are given one section of a document, as its heading and its paragraphs.
  Answer with the heading, a colon, and the section's point in one sentence.
max_tokens: 1000
