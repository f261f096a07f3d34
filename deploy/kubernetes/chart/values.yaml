# Has regroup, sh, grep and your program. ../Dockerfile makes one.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# The program and its arguments, as after torchrun: [train.py, --lr, "0.1"]
command: []

# With three or more, the job survives the loss of any one.
nodes: 3
processesPerNode: 1
# The job goes on with so many. 0 means all: the rest wait for a replacement.
minNodes: 0
# How long a job with fewer waits for replacements.
replacementTimeout: 10min
# Further options of `regroup run`: [--max-restarts, "3"]
runOptions: []

# How often each pod may fail. An eviction or a deletion does not count.
backoffLimitPerIndex: 6
# For the step under way to end, or for a checkpoint.
terminationGracePeriodSeconds: 150

# A Secret whose entry `key` has 64 random hex digits. Without one the chart makes its own.
existingSecret: ""
# A ReadWriteMany claim for the job's outcome. With one, no pod is deleted at the job's end.
resultsClaim: ""

# These go into the pod as they are.
resources: {}
env: []
volumes: []
volumeMounts: []
nodeSelector: {}
tolerations: []
affinity: {}
podSecurityContext: {}
securityContext: {}
