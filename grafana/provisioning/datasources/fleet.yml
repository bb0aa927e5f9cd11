# The host names are those of the services in deploy/. For Tempo, change the second entry's type and url.
apiVersion: 1
datasources:
  - name: Prometheus
    uid: fleet-prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData:
      timeInterval: 15s
      exemplarTraceIdDestinations:
        - name: trace_id
          datasourceUid: fleet-traces
  - name: Traces
    uid: fleet-traces
    type: jaeger
    access: proxy
    url: http://jaeger:16686
