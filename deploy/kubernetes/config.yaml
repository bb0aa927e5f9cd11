# Mounted over the project's own config.yaml: put your providers, prices and limits here, and their keys in the Secret.
defaults: {provider: mock}
tenants:
  closed: true  # only those named here, or set up with `fleet tenant set`
