# A run may resume on any worker, so all mount this. Name a storage class that has ReadWriteMany.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: fleet-workspaces
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 20Gi}
