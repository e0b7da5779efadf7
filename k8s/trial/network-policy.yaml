apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: trial-servers
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/part-of: flawline-trial}
  ingress:
    - from:
        - podSelector: {matchLabels: {app.kubernetes.io/part-of: flawline}}
