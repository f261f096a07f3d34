{{- if gt (int .Values.nodes) 1 }}
# One eviction at a time, so that the daemons keep their quorum and some pod has the state.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name | quote }}
spec:
  minAvailable: {{ sub (int .Values.nodes) 1 }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      batch.kubernetes.io/job-name: {{ .Release.Name | quote }}
{{- end }}
