name: support
system_prompt: Track the customer's parcel, then say where it is.
tools: [track_parcel]
