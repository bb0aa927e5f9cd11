# The mock follows mock.yaml. For a real model: defaults: {provider: anthropic, model: claude-haiku-5-5}
defaults: {provider: mock}
