# Scales the workers on a Redis queue. It needs KEDA, and Redis 7 or later.
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: toolq-redis
  namespace: toolq
spec:
  secretTargetRef:
    - {parameter: password, name: toolq, key: REDIS_PASSWORD}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: toolq
  namespace: toolq
spec:
  scaleTargetRef:
    name: toolq
  minReplicaCount: 1
  maxReplicaCount: 16
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # A worker's sessions end with it, so shrink late and slowly.
        scaleDown:
          stabilizationWindowSeconds: 3600
          policies:
            - {type: Pods, value: 1, periodSeconds: 300}
  # The trigger that asks for more workers wins. The stream's length would not do: it counts finished requests too.
  triggers:
    # Requests that no worker has taken, for each worker.
    - type: redis-streams
      name: waiting
      authenticationRef: {name: toolq-redis}
      metadata:
        address: redis.toolq.svc:6379
        stream: toolq:requests
        consumerGroup: toolq
        lagCount: "32"
    # Jobs that a worker holds: three quarters of `concurrency`. This keeps busy workers once the backlog is gone.
    - type: redis-streams
      name: running
      authenticationRef: {name: toolq-redis}
      metadata:
        address: redis.toolq.svc:6379
        stream: toolq:requests
        consumerGroup: toolq
        pendingEntriesCount: "24"
