{{- $nodes := int .Values.nodes }}
{{- $minNodes := int .Values.minNodes | default $nodes }}
{{- if gt $minNodes $nodes }}
{{- fail (printf "minNodes is %d, and the job has only %d nodes" $minNodes $nodes) }}
{{- end }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name | quote }}
spec:
  completionMode: Indexed
  completions: {{ $nodes }}
  parallelism: {{ $nodes }}
  backoffLimitPerIndex: {{ int .Values.backoffLimitPerIndex }}
  podReplacementPolicy: Failed # a pod that is draining keeps its name until it is gone
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
      - action: Ignore # SIGTERM
        onExitCodes: {operator: In, values: [143]}
      - action: FailJob # regroup has given the job up, and new pods would start it from the beginning
        onExitCodes: {operator: In, values: [1]}
  {{- if and (gt $nodes 1) (not .Values.resultsClaim) }}
  # A pod exits with 0 only once the whole job is done, so a replacement that comes later is not needed.
  successPolicy:
    rules:
      - succeededCount: {{ min $minNodes (sub $nodes 1) }}
  {{- end }}
  template:
    spec:
      subdomain: {{ .Release.Name | quote }}
      restartPolicy: Never
      terminationGracePeriodSeconds: {{ int .Values.terminationGracePeriodSeconds }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      securityContext: {{ toJson .Values.podSecurityContext }}
      containers:
        - name: node
          image: {{ .Values.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          command: [regroup, run]
          args:
            # The job starts only with all its pods, so late replacements cannot start it again.
            - --nnodes={{ $nodes }}
            - --nproc-per-node={{ int .Values.processesPerNode }}
            - --min-size={{ mul $minNodes (int .Values.processesPerNode) }}
            - --name={{ .Release.Name }}
            - --rdzv-id=$(JOB_UID)
            - --reconnect={{ .Values.replacementTimeout }}
            {{- if lt $minNodes $nodes }}
            - --respawn
            {{- end }}
            {{- if .Values.resultsClaim }}
            - --result-dir=/run/regroup-results
            {{- end }}
            {{- range concat .Values.runOptions (list "--") .Values.command }}
            - {{ toJson . }}
            {{- end }}
          env:
            - name: JOB_UID
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']"}
            - name: REGROUP_KEY
              valueFrom:
                secretKeyRef:
                  name: {{ .Values.existingSecret | default (printf "%s-key" .Release.Name) | quote }}
                  key: key
            - name: REGROUP_NEWCOMER_TIMEOUT
              value: {{ .Values.replacementTimeout }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          # Ready means that the group has a process of this pod. The next eviction waits for that.
          readinessProbe:
            periodSeconds: 5
            timeoutSeconds: 5
            exec:
              command:
                - sh
                - -c
                - regroup status --all --json --socket "${TMPDIR:-/tmp}"/regroup-*/run/socket |
                  grep -q "\"node\":\ *\"{{ .Release.Name }}-$JOB_COMPLETION_INDEX\""
          resources: {{ toJson .Values.resources }}
          securityContext: {{ toJson .Values.securityContext }}
          volumeMounts:
            - {name: shared-memory, mountPath: /dev/shm}
            {{- if .Values.resultsClaim }}
            - {name: regroup-results, mountPath: /run/regroup-results, subPathExpr: $(JOB_UID)}
            {{- end }}
            {{- range .Values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: shared-memory # NCCL and DataLoaders need more than a container's 64 MiB
          emptyDir: {medium: Memory}
        {{- with .Values.resultsClaim }}
        - name: regroup-results
          persistentVolumeClaim: {claimName: {{ quote . }}}
        {{- end }}
        {{- range .Values.volumes }}
        - {{ toJson . }}
        {{- end }}
