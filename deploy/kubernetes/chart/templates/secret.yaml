{{- if not .Values.existingSecret }}
{{- $name := printf "%s-key" .Release.Name }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name | quote }}
data:
  {{- /* An upgrade keeps the key, or a replacement could not join the pods that run. */}}
  {{- with lookup "v1" "Secret" .Release.Namespace $name }}
  key: {{ .data.key }}
  {{- else }}
  key: {{ randBytes 32 | sha256sum | b64enc }}
  {{- end }}
{{- end }}
