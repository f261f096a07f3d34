# A runtime for Kubeflow Trainer v2. A TrainJob gives its image, and its script as `args`: a `command` would
# replace `regroup run`. Its namespace needs the Secret regroup-key. docs/kubernetes.md has an example.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: ClusterTrainingRuntime
metadata:
  name: regroup
spec:
  mlPolicy:
    numNodes: 3
    torch: {} # sets the PET_ variables
  template:
    spec:
      replicatedJobs:
        - name: node
          template:
            metadata:
              labels:
                trainer.kubeflow.org/trainjob-ancestor-step: trainer
            spec:
              # chart/templates/job.yaml explains these four.
              backoffLimitPerIndex: 6
              podReplacementPolicy: Failed
              podFailurePolicy:
                rules:
                  - action: Ignore
                    onPodConditions: [{type: DisruptionTarget, status: "True"}]
                  - action: Ignore
                    onExitCodes: {operator: In, values: [143]}
                  - action: FailJob
                    onExitCodes: {operator: In, values: [1]}
              successPolicy:
                rules:
                  - succeededCount: 1
              template:
                spec:
                  restartPolicy: Never
                  terminationGracePeriodSeconds: 150
                  containers:
                    - name: node
                      image: localhost/regroup # stands in for the TrainJob's; a bare name would be pulled from Docker Hub
                      command: [regroup, run, --reconnect=10min]
                      env:
                        - name: PET_RDZV_ID
                          valueFrom:
                            fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']"}
                        - name: REGROUP_KEY
                          valueFrom:
                            secretKeyRef: {name: regroup-key, key: key}
                        - name: REGROUP_NEWCOMER_TIMEOUT
                          value: 10min
                      volumeMounts:
                        - {name: shared-memory, mountPath: /dev/shm}
                  volumes:
                    - name: shared-memory
                      emptyDir: {medium: Memory}
