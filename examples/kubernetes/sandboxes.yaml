# A namespace for sandboxes, and the least that `--backend kubernetes` must be allowed there.
# Keep nothing else in it: whoever may create pods in a namespace can read its secrets.
apiVersion: v1
kind: Namespace
metadata:
  name: toolcell-sandboxes
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: toolcell
  namespace: toolcell-sandboxes
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, delete]
  # A WebSocket is a GET, and from Kubernetes 1.35 also needs create.
  - apiGroups: [""]
    resources: [pods/attach]
    verbs: [get, create]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: toolcell-deny-all
  namespace: toolcell-sandboxes
spec:
  podSelector:
    matchLabels:
      toolcell/network: "false"
  policyTypes: [Ingress, Egress]
