# Four lines and two products, on servers that the plant runs itself.
plant:
  products:
    steel:
      model: /models/steel.flawline
      retraining: {schedule: "0 2 * * *", time_zone: Europe/Berlin, minutes: 30, workers: 2, cpus_per_worker: 4}
    board:
      model: /models/board.flawline
      retraining: {schedule: "0 3 * * 6", time_zone: Europe/Berlin, minutes: 20, workers: 1, cpus_per_worker: 8, gpu: true}
  lines:
    - name: coil-1
      product: steel
      cameras:
        - {name: top, source: /cameras/mill/coil-1}
    - name: coil-2
      product: steel
      cameras:
        - {name: top, source: /cameras/mill/coil-2}
    - name: boards
      product: board
      deadline_ms: 800
      cameras:
        - {name: top, source: "rtsp://flawline:${CAMERA_PASSWORD}@10.20.0.11/main"}
    - name: rework  # takes gRPC requests
      product: board
  plc:
    lines: [boards]
    opcua:
      listen: 0.0.0.0:4840
      user: plc
      password: ${PLC_PASSWORD}
      tls: {certificate: /tls/tls.crt, key: /tls/tls.key}
  kafka:
    servers: [kafka-1.plant.example:9093, kafka-2.plant.example:9093, kafka-3.plant.example:9093]
    replication_factor: 3
    tls: {ca: /secrets/plant-ca/ca.crt}
    sasl: {username: flawline, password: "${KAFKA_PASSWORD}"}
  s3:
    endpoint: https://s3.plant.example
    access_key: ${S3_ACCESS_KEY}
    secret_key: ${S3_SECRET_KEY}
    tls: {ca: /secrets/plant-ca/ca.crt}
  database:
    url: postgresql://flawline@postgres.plant.example:5432/flawline
    password: ${DATABASE_PASSWORD}
    tls: {ca: /secrets/plant-ca/ca.crt}

image:
  repository: images.plant.example/flawline
secretFiles: [plant-ca]
modelsClaim: models

ingest:
  shares: {mill: mill-cameras}
  lines:
    boards:
      nodeSelector: {plant.example/camera-network: "true"}

gateway:
  ingress:
    host: inspect.plant.example
    className: nginx
    annotations: {nginx.ingress.kubernetes.io/backend-protocol: GRPCS, nginx.ingress.kubernetes.io/proxy-body-size: 512m}
console:
  ingress:
    host: flawline.plant.example
    className: nginx
    annotations: {nginx.ingress.kubernetes.io/backend-protocol: HTTPS}
plc:
  tlsSecret: flawline-opcua
  service: {type: LoadBalancer}

networkPolicy:
  gatewayFrom: &controller
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ingress}}
  consoleFrom: *controller
  metricsFrom:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
  egress:
    - to: [{ipBlock: {cidr: 10.10.0.0/24}}]  # Kafka, S3 and PostgreSQL
      ports: [{port: 9093}, {port: 443}, {port: 5432}]
    - to: [{ipBlock: {cidr: 10.20.0.0/24}}]  # cameras
    - to: [{ipBlock: {cidr: 10.0.0.0/29}}]  # the Kubernetes API
      ports: [{port: 6443}]

prometheus: {enabled: true}
grafana: {enabled: true}
