apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: fleet-worker
spec:
  scaleTargetRef: {name: fleet-worker}
  minReplicaCount: 1  # workers also fire timers and deliver webhooks, which are in no backlog
  maxReplicaCount: 20
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        # The slots that are wanted. On the backlog alone, a fleet that kept up would be scaled away.
        query: max(fleet_backlog{namespace="fleet", queue="default"}) + max(fleet_runs_running{namespace="fleet"})
        threshold: "100"  # a worker's --concurrency
        ignoreNullValues: "false"  # with no gauges, keep the workers that there are
