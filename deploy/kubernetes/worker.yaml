# scaling.yaml sets the number of replicas, and pod.yaml has the probes, secrets and volumes.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fleet-worker
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: fleet-worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fleet-worker}
    spec:
      terminationGracePeriodSeconds: 150  # the drain, then time to hand runs back and send spans
      containers:
        - name: fleet
          image: fleet
          args: [fleet, worker, --concurrency, "100", --metrics-port, "9464"]
          env:
            - {name: FLEET_METRICS_HOST, value: 0.0.0.0}
            - {name: FLEET_DRAIN_SECONDS, value: "120"}
          ports:
            - {name: http, containerPort: 9464}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
