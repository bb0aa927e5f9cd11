name: editor
system_prompt: Make the draft short and polite.
