# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: quorum is lost
    interval: 1m
    input_series:
      - {series: 'regroup_quorum{job="c",instance="a"}', values: 1 1 0x5}
      - {series: 'regroup_quorum{job="c",instance="b"}', values: 1 1 0x5}
    alert_rule_test:
      - {alertname: RegroupNoQuorum, eval_time: 2m, exp_alerts: []}
      - alertname: RegroupNoQuorum
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: c, severity: critical}
            exp_annotations:
              summary: No daemon reports a coordinator, so every job waits.
              description: Bring back a majority of the voters before the jobs' rebuild_timeout ends.
      - {alertname: RegroupDaemonCutOff, eval_time: 4m, exp_alerts: []}

  - name: every daemon is gone, and so is another job's target
    interval: 1m
    input_series:
      - {series: 'regroup_quorum{job="c",instance="a"}', values: 1 1 stale}
      - {series: 'up{job="c",instance="a"}', values: 1 1 0x5}
      - {series: 'up{job="other"}', values: 0x7}
    alert_rule_test:
      - {alertname: RegroupNoQuorum, eval_time: 1m, exp_alerts: []}
      - alertname: RegroupNoQuorum
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: c, severity: critical}
            exp_annotations:
              summary: No daemon reports a coordinator, so every job waits.
              description: Bring back a majority of the voters before the jobs' rebuild_timeout ends.

  - name: one daemon is cut off
    interval: 1m
    input_series:
      - {series: 'regroup_quorum{job="c",instance="a"}', values: 1x5}
      - {series: 'regroup_quorum{job="c",instance="b"}', values: 1 0x4}
    alert_rule_test:
      - {alertname: RegroupNoQuorum, eval_time: 4m, exp_alerts: []}
      - alertname: RegroupDaemonCutOff
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: c, severity: warning, instance: b}
            exp_annotations:
              summary: "b reaches no coordinator, though others do."
              description: Its log says why. Check its network and its key.

  - name: a voter stays down across a change of coordinator
    interval: 1m
    input_series:
      - {series: 'regroup_voters{state="lost",job="c",instance="a"}', values: 0 1 1 stale}
      - {series: 'regroup_voters{state="down",job="c",instance="b"}', values: _ _ _ 1 1}
    alert_rule_test:
      - {alertname: RegroupVoterDown, eval_time: 2m, exp_alerts: []}
      - alertname: RegroupVoterDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: c, severity: warning}
            exp_annotations:
              summary: "Voters out of touch: 1. Another loss may cost the quorum."
              description: "'regroup nodes' names them. Restart them, or use 'regroup voter replace'."

  - name: one takeover is fine, and many are not
    interval: 1m
    input_series:
      - {series: 'regroup_takeovers_total{job="c",instance="a"}', values: 0 1x15 2+1x9}
    alert_rule_test:
      - {alertname: RegroupCoordinatorUnstable, eval_time: 15m, exp_alerts: []}
      - alertname: RegroupCoordinatorUnstable
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: c, severity: warning}
            exp_annotations:
              summary: The coordinator keeps changing.
              description: Look for a slow disk or network at the voters, or raise silence_timeout.

  - name: a restarted daemon's counters are no exclusion, and the next coordinator's are
    interval: 1m
    input_series:
      - {series: 'regroup_exclusions_total{rule="died",job="c",instance="a"}', values: 7 7 0x5}
      - {series: 'regroup_exclusions_total{rule="died",job="c",instance="b"}', values: 0x3 1x3}
    alert_rule_test:
      - {alertname: RegroupMemberExcluded, eval_time: 3m, exp_alerts: []}
      - alertname: RegroupMemberExcluded
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: c, severity: info, rule: died}
            exp_annotations:
              summary: "A member was excluded by the rule died."
              description: The coordinator's log names it and its node.

  - name: groups in trouble
    interval: 1m
    input_series:
      - {series: 'regroup_events_total{kind="failed",job="c",instance="a"}', values: 0 0 1 1}
      - {series: 'regroup_events_total{kind="ended",job="c",instance="a"}', values: 0+1x3}
      - {series: 'regroup_longest_stall_seconds{job="c",instance="a"}', values: 0+60x3}
      - {series: 'regroup_groups{state="waiting",job="c",instance="a"}', values: 0 1x12}
      - {series: 'regroup_groups{state="running",job="c",instance="a"}', values: 1x13}
    alert_rule_test:
      - {alertname: RegroupGroupFailed, eval_time: 1m, exp_alerts: []}
      - alertname: RegroupGroupFailed
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: c, severity: warning}
            exp_annotations:
              summary: A group could not go on.
              description: The coordinator's log names it, with the reason.
      - {alertname: RegroupGroupStalled, eval_time: 2m, exp_alerts: []}
      - alertname: RegroupGroupStalled
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: c, severity: warning}
            exp_annotations:
              summary: A group has been stalled for over two minutes.
              description: The coordinator's log names it, and the members that it waits for.
      - {alertname: RegroupGroupNotRecovering, eval_time: 10m, exp_alerts: []}
      - alertname: RegroupGroupNotRecovering
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: c, severity: warning}
            exp_annotations:
              summary: For ten minutes, some group has been recovering or waiting for members.
              description: Its owner's 'regroup status' says for whom it waits.

  - name: hardware in trouble
    interval: 1m
    input_series:
      - {series: 'regroup_failed_gpus{job="c",instance="a"}', values: 0 1}
      - {series: 'regroup_stragglers{job="c",instance="a"}', values: 0 1x31}
      - {series: 'regroup_quarantined_nodes{job="c",instance="a"}', values: 0 2}
    alert_rule_test:
      - {alertname: RegroupNodeQuarantined, eval_time: 0m, exp_alerts: []}
      - alertname: RegroupNodeQuarantined
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: c, severity: warning}
            exp_annotations:
              summary: "Nodes that keep failing: 2."
              description: "'regroup nodes' has their failures. They take no new job until 'regroup undrain'."
      - {alertname: RegroupGpuFailed, eval_time: 0m, exp_alerts: []}
      - alertname: RegroupGpuFailed
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: c, severity: warning}
            exp_annotations:
              summary: "GPUs marked as failed: 1."
              description: "'regroup nodes' names them. They take no members until their marks are cleared."
      - {alertname: RegroupStragglers, eval_time: 30m, exp_alerts: []}
      - alertname: RegroupStragglers
        eval_time: 31m
        exp_alerts:
          - exp_labels: {job: c, severity: info}
            exp_annotations:
              summary: Slow members have held their groups back for half an hour.
              description: Their owners' 'regroup status' names them.

  - name: recoveries become slow
    interval: 1m
    input_series:
      - {series: 'regroup_recovery_seconds_bucket{le="60",job="c",instance="a"}', values: 0 1 2 2 2}
      - {series: 'regroup_recovery_seconds_bucket{le="300",job="c",instance="a"}', values: 0+1x4}
      - {series: 'regroup_recovery_seconds_bucket{le="+Inf",job="c",instance="a"}', values: 0+1x4}
    alert_rule_test:
      - {alertname: RegroupSlowRecoveries, eval_time: 2m, exp_alerts: []}
      - alertname: RegroupSlowRecoveries
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: c, severity: warning}
            exp_annotations:
              summary: Over a tenth of the last hour's recoveries took more than a minute.
              description: regroup_lost_seconds_total shows where the time went.
