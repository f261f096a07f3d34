apiVersion: v2
name: regroup-job
description: One training job under regroup, which goes on when pods are lost or evicted
version: 0.1.0
kubeVersion: ">=1.31.0-0" # the first with a Job's successPolicy by default
