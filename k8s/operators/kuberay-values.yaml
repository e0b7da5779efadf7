# For the chart kuberay-operator 1.7. Gates that are not listed keep the operator's defaults.
featureGates:
  - {name: RayCronJob, enabled: true}
