# One line on the servers of trial/.
plant:
  products:
    steel: {model: /models/steel.flawline}
  lines:
    - name: line-1
      product: steel
      cameras:
        - {name: top, source: /cameras/incoming}
  kafka:
    servers: kafka-kafka-bootstrap:9092
  s3:
    endpoint: http://minio:9000
    access_key: flawline
    secret_key: ${S3_SECRET_KEY}
  database:
    url: postgresql://flawline@postgres:5432/flawline
    password: ${DATABASE_PASSWORD}

modelsClaim: models
strimzi: {cluster: kafka}

# The claims are ReadWriteOnce, so their pods go to the node of the pod `files`.
migrate:
  affinity: &beside-files
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - topologyKey: kubernetes.io/hostname
          labelSelector: {matchLabels: {app.kubernetes.io/name: files}}
ingest:
  shares: {incoming: incoming}
  affinity: *beside-files

inspection:
  replicas: {min: 1, max: 1}
  worker:
    resources:
      requests: {cpu: "2", memory: 4Gi}
      limits: {memory: 4Gi}
gateway: {replicas: 1}
console: {replicas: 1}
