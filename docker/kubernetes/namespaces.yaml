# Workers and sandboxes are kept apart: whoever may create a pod in a namespace can read its Secrets.
apiVersion: v1
kind: Namespace
metadata:
  name: toolq
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
apiVersion: v1
kind: Namespace
metadata:
  name: toolq-sandbox
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
