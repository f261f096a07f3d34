# Prometheus alert rules for regroup. They take each scrape job for one cluster: see docs/reference/monitoring.md.
groups:
  - name: regroup
    rules:
      - alert: RegroupNoQuorum
        # The second half covers a cluster in which no daemon answers any more.
        expr: >
          max by (job) (regroup_quorum) == 0
          or max by (job) (up) == 0 and on (job) max_over_time(regroup_quorum[1d])
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: No daemon reports a coordinator, so every job waits.
          description: Bring back a majority of the voters before the jobs' rebuild_timeout ends.

      - alert: RegroupDaemonCutOff
        expr: regroup_quorum == 0 and on (job) regroup_quorum == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} reaches no coordinator, though others do."
          description: Its log says why. Check its network and its key.

      - alert: RegroupVoterDown
        expr: max by (job) (sum by (job, instance) (regroup_voters{state!="up"})) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Voters out of touch: {{ $value }}. Another loss may cost the quorum."
          description: "'regroup nodes' names them. Restart them, or use 'regroup voter replace'."

      - alert: RegroupCoordinatorUnstable
        expr: sum by (job) (increase(regroup_takeovers_total[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: The coordinator keeps changing.
          description: Look for a slow disk or network at the voters, or raise silence_timeout.

      - alert: RegroupGpuFailed
        expr: max by (job) (regroup_failed_gpus) > 0
        labels: {severity: warning}
        annotations:
          summary: "GPUs marked as failed: {{ $value }}."
          description: "'regroup nodes' names them. They take no members until their marks are cleared."

      - alert: RegroupNodeQuarantined
        expr: max by (job) (regroup_quarantined_nodes) > 0
        labels: {severity: warning}
        annotations:
          summary: "Nodes that keep failing: {{ $value }}."
          description: "'regroup nodes' has their failures. They take no new job until 'regroup undrain'."

      - alert: RegroupGroupFailed
        expr: sum by (job) (increase(regroup_events_total{kind="failed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A group could not go on.
          description: The coordinator's log names it, with the reason.

      - alert: RegroupGroupStalled
        expr: max by (job) (regroup_longest_stall_seconds) > 120
        labels: {severity: warning}
        annotations:
          summary: A group has been stalled for over two minutes.
          description: The coordinator's log names it, and the members that it waits for.

      - alert: RegroupGroupNotRecovering
        expr: >
          max by (job) (sum by (job, instance) (regroup_groups{state=~"recovering|waiting"})) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: For ten minutes, some group has been recovering or waiting for members.
          description: Its owner's 'regroup status' says for whom it waits.

      - alert: RegroupSlowRecoveries
        expr: >
          histogram_quantile(0.9, sum by (job, le) (rate(regroup_recovery_seconds_bucket[1h]))) > 60
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the last hour's recoveries took more than a minute.
          description: regroup_lost_seconds_total shows where the time went.

      - alert: RegroupMemberExcluded
        expr: sum by (job, rule) (increase(regroup_exclusions_total[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: "A member was excluded by the rule {{ $labels.rule }}."
          description: The coordinator's log names it and its node.

      - alert: RegroupStragglers
        expr: max by (job) (regroup_stragglers) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Slow members have held their groups back for half an hour.
          description: Their owners' 'regroup status' names them.
