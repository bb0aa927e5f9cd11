# Mount grafana/provisioning at /etc/grafana/provisioning, and grafana/dashboards at the path below.
apiVersion: 1
providers:
  - name: fleet
    folder: Fleet
    type: file
    allowUiUpdates: false
    options:
      path: /var/lib/grafana/dashboards
