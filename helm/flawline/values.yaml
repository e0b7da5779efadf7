# The plant file (docs/plant.md). Add `products`, `lines`, `kafka`, `s3` and `database` to what stands here.
# Write each password as ${KEY}, a key of existingSecret. Quote names that YAML would take for something else: "007".
plant:
  data: /var/lib/flawline
  gateway:
    listen: 0.0.0.0:50051
    health_listen: 0.0.0.0:50052
    tls: {certificate: /tls/tls.crt, key: /tls/tls.key}
  console:
    listen: 0.0.0.0:8080
    tls: {certificate: /tls/tls.crt, key: /tls/tls.key}
  monitoring:
    listen: 0.0.0.0:9464
    token: ${METRICS_TOKEN}
  ray:
    address: auto

# Built from the Dockerfile, and pushed where the cluster can pull it.
image:
  repository: flawline
  # The target `cpu`. Empty: the chart's appVersion.
  tag: ""
  # The target `cuda`, for the products with `retraining.gpu`. Empty: the tag above, with -cuda.
  cudaTag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []
  # The Ray in the image.
  rayVersion: 2.61.0

# A Secret whose keys become environment variables in every pod.
existingSecret: flawline
# Secrets that every pod mounts at /secrets/NAME, such as the CA of Kafka.
secretFiles: []

# A claim with the files that `model` and `anomaly_model` name under /models. Only the migration hook mounts it, unless
# a product has an anomaly model: then it must be ReadOnlyMany or ReadWriteMany. Empty: the files are in the image, or
# the store has each product's first model already.
modelsClaim: ""

# Each of the sections with `resources` below also takes nodeSelector, tolerations, affinity and priorityClassName.

# The hook that checks the plant file, and creates or updates topics, bucket and tables before any pod is changed.
migrate:
  timeoutSeconds: 1800
  resources:
    requests: {cpu: 250m, memory: 1Gi}
    limits: {memory: 2Gi}

# A Deployment for each line that has a camera with a source.
ingest:
  # NAME: CLAIM. A line mounts a claim read-only at /cameras/NAME if one of its cameras has its source there.
  shares: {}
  # Of the claim on which a line's live frames wait while Kafka is away. Empty: the cluster's default.
  spoolStorageClass: ""
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 2Gi}
  # LINE: {resources: ..., nodeSelector: ...}, in place of the same keys above.
  lines: {}

# The RayService. It runs on CPUs.
inspection:
  # Of each stage, each replica in another pod. There are never more than lines, unless `min` says so.
  replicas: {min: 2, max: 8}
  # One replica is wanted for each so many frames that wait in Kafka.
  lagPerReplica: 200
  upAfterSeconds: 20
  downAfterSeconds: 900
  # What a product's detector reserves of a pod's memory limit. The other three stages take 512 MiB each.
  detectorMiB: 1024
  # More pods than replicas are needed where one pod's memory cannot hold every product's detector.
  maxPods: 16
  head:
    resources:
      requests: {cpu: "1", memory: 4Gi}
      limits: {memory: 4Gi}
  worker:
    resources:
      requests: {cpu: "4", memory: 8Gi}
      limits: {memory: 8Gi}

gateway:
  replicas: 2
  # A Secret of the type kubernetes.io/tls, mounted at /tls.
  tlsSecret: flawline-tls
  service: {type: ClusterIP, annotations: {}}
  # Empty host: no Ingress. The controller must speak gRPC, over TLS, to the pods.
  ingress: {host: "", className: "", tlsSecret: "", annotations: {}}
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 4Gi}

console:
  replicas: 2
  tlsSecret: flawline-tls
  service: {type: ClusterIP, annotations: {}}
  # Empty host: no Ingress. The controller must speak HTTPS to the pods, and pass the Host header on.
  ingress: {host: "", className: "", tlsSecret: "", annotations: {}}
  resources:
    requests: {cpu: 250m, memory: 1Gi}
    limits: {memory: 4Gi}

# One pod, if the plant has `plc`. The Service is for OPC UA.
plc:
  # Mounted at /tls, for plant.plc.opcua.tls.
  tlsSecret: flawline-tls
  service: {type: ClusterIP, annotations: {}}
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 1Gi}

# One pod: alarms, shadow models, retention and the plant's metrics.
upkeep:
  resources:
    requests: {cpu: "1", memory: 1Gi}
    limits: {memory: 4Gi}

# A RayCronJob for each product with `retraining.schedule`. Each run has a Ray cluster of its own, with the workers,
# CPUs and GPU that the plant file gives. KubeRay needs the feature gate RayCronJob.
retraining:
  # It exports and gates the model.
  head:
    resources:
      requests: {cpu: "2", memory: 6Gi}
      limits: {memory: 6Gi}
  worker:
    resources:
      requests: {memory: 4Gi}
      limits: {memory: 4Gi}
  gpuWorker:
    tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
    resources:
      requests: {memory: 16Gi}
      limits: {memory: 16Gi, nvidia.com/gpu: 1}

# The hook creates the topics. With the name of a Strimzi cluster, they are also declared as KafkaTopics.
strimzi:
  cluster: ""
  # Empty: the release's.
  namespace: ""

networkPolicy:
  enabled: true
  # Who may connect, as lists of NetworkPolicy peers. Empty: anyone, who then still needs a token or a password.
  gatewayFrom: []
  consoleFrom: []
  plcFrom: []
  metricsFrom: []
  # Who may reach the API of a Ray head. Ray's other ports are open to the same cluster's pods only.
  rayOperatorFrom:
    - namespaceSelector: {}
      podSelector: {matchLabels: {app.kubernetes.io/name: kuberay-operator}}
  # NetworkPolicy egress rules for the servers, cameras, MQTT broker and, for Ray's autoscaler, the Kubernetes API.
  # DNS and Ray's own traffic are added. Empty: egress is not limited.
  egress: []

# A PodMonitor and a PrometheusRule, for the Prometheus operator.
prometheus:
  enabled: false
  # Those that your Prometheus selects by.
  labels: {}

# A ConfigMap with the dashboard, for Grafana's sidecar.
grafana:
  enabled: false
  labels: {grafana_dashboard: "1"}
