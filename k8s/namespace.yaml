apiVersion: v1
kind: Namespace
metadata:
  name: flawline
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
