# The mock model calls no one. It has a price here so that the dashboards have spend to show.
defaults: {provider: mock, model: demo}
prices:
  demo: {input: 2, output: 10}
tenants:
  closed: true
  named:
    shop: {budget: 50, window: day, weight: 3}
    outlet: {budget: 10, window: day, anonymize: true}
