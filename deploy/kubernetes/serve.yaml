apiVersion: apps/v1
kind: Deployment
metadata:
  name: fleet-serve
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: fleet-serve}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fleet-serve}
    spec:
      terminationGracePeriodSeconds: 30
      containers:
        - name: fleet
          image: fleet
          args: [fleet, serve, --host, 0.0.0.0, --port, "8080"]
          ports:
            - {name: http, containerPort: 8080}
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}  # until the Service has stopped sending requests here
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: fleet-serve
spec:
  selector: {app.kubernetes.io/name: fleet-serve}
  ports:
    - {name: http, port: 8080, targetPort: http}
