apiVersion: v2
name: muster
description: All-or-nothing gang scheduling for the stock Kubernetes scheduler
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
keywords: [scheduler, gang-scheduling, gpu, hpc]
annotations:
  licenses: Apache-2.0
