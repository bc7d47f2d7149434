apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespaces.yaml
  - rbac.yaml
  - network-policy.yaml
  - worker.yaml
  - redis.yaml # leave this out if you have a broker
  # With KEDA installed, add one of these:
  # - keda-redis.yaml
  # - keda-kafka.yaml
configMapGenerator:
  - name: toolq
    namespace: toolq
    files: [toolq.json]
images:
  - name: toolq
    newName: toolq # where you pushed the worker's image
    newTag: latest
