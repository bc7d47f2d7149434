# These take effect only if the cluster's network plugin enforces NetworkPolicies. Policies add up, so one that
# allows something to every pod of the namespace opens the offline pods too, and workers then refuse to use them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: toolq-network-none
  namespace: toolq-sandbox
spec:
  podSelector:
    matchLabels:
      toolq.network: none
  policyTypes: [Ingress, Egress]
---
# A sandbox with a network gets DNS and the internet. It does not get the broker, other pods or the cloud's metadata
# service. Add your cluster's and your broker's addresses to `except` if they are public ones.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: toolq-network-cluster
  namespace: toolq-sandbox
spec:
  podSelector:
    matchLabels:
      toolq.network: cluster
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: kube-system
          podSelector:
            matchLabels:
              k8s-app: kube-dns
      ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except:
              - 10.0.0.0/8
              - 100.64.0.0/10
              - 169.254.0.0/16
              - 172.16.0.0/12
              - 192.168.0.0/16
