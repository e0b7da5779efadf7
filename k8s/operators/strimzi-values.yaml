# For the chart strimzi-kafka-operator 1.2. Without the second setting, the namespace refuses Kafka's pods.
watchNamespaces: [flawline]
extraEnvs:
  - {name: STRIMZI_POD_SECURITY_PROVIDER_CLASS, value: restricted}
