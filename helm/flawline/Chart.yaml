apiVersion: v2
name: flawline
description: "Visual inspection for production lines: one recorded verdict for every part"
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
