# One broker, without TLS or SASL. Strimzi's NetworkPolicy admits only Flawline's pods.
apiVersion: kafka.strimzi.io/v1
kind: KafkaNodePool
metadata:
  name: nodes
  labels: {strimzi.io/cluster: kafka}
spec:
  replicas: 1
  roles: [broker, controller]
  storage: {type: persistent-claim, size: 20Gi}
  resources:
    requests: {cpu: 500m, memory: 2Gi}
    limits: {memory: 2Gi}
---
apiVersion: kafka.strimzi.io/v1
kind: Kafka
metadata:
  name: kafka
spec:
  kafka:
    listeners:
      - name: plain
        port: 9092
        type: internal
        tls: false
        networkPolicyPeers:
          - podSelector: {matchLabels: {app.kubernetes.io/part-of: flawline}}
    config:
      auto.create.topics.enable: false
      offsets.topic.replication.factor: 1
      transaction.state.log.replication.factor: 1
      transaction.state.log.min.isr: 1
      group.initial.rebalance.delay.ms: 0
  entityOperator:
    topicOperator: {}
