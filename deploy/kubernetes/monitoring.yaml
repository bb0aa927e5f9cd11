apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: fleet-worker
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: fleet-worker}
  podMetricsEndpoints:
    - {port: http, interval: 15s}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: fleet-serve
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: fleet-serve}
  podMetricsEndpoints:
    - port: http
      interval: 15s
      authorization:
        credentials: {name: fleet, key: FLEET_METRICS_TOKEN}
---
# A worker's port has no password and shows tenants' names and spend, so only Prometheus may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fleet-worker
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: fleet-worker}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
