# Gives each pod a name, which its replacement takes over.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name | quote }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true # a pod is ready only once it has found the others
  selector:
    batch.kubernetes.io/job-name: {{ .Release.Name | quote }}
