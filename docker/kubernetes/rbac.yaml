apiVersion: v1
kind: ServiceAccount
metadata:
  name: toolq
  namespace: toolq
---
# All that a worker may do, and only among the sandboxes.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: toolq
  namespace: toolq-sandbox
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete, watch]
  # The channel to a pod. Which verb a WebSocket needs depends on the cluster's version.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]
  # The program that a pod starts with.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  # A Job that runs nothing owns a worker's pods, and expires when the worker stops renewing it.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, patch, delete]
  # To check that a pod which asks for no network has none.
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: toolq
  namespace: toolq-sandbox
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: toolq
subjects:
  - kind: ServiceAccount
    name: toolq
    namespace: toolq
