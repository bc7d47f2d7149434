# Scales the workers on a Kafka queue. It needs KEDA, and for TLS or SASL a TriggerAuthentication too.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: toolq
  namespace: toolq
spec:
  scaleTargetRef:
    name: toolq
  minReplicaCount: 1
  maxReplicaCount: 16 # KEDA also stops at the number of partitions
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # Each change pauses the whole group for a rebalance, so make few.
        scaleUp:
          policies:
            - {type: Pods, value: 4, periodSeconds: 120}
        # A worker's sessions end with it, so shrink late and slowly.
        scaleDown:
          stabilizationWindowSeconds: 3600
          policies:
            - {type: Pods, value: 1, periodSeconds: 300}
  triggers:
    - type: kafka
      metadata:
        bootstrapServers: kafka.kafka.svc:9092
        topic: toolq.requests
        consumerGroup: toolq
        offsetResetPolicy: earliest # where a new group of workers starts
        # Lag counts from a partition's oldest unfinished job, so one slow job looks like a backlog. Hence this is
        # well above `concurrency`.
        lagThreshold: "256"
