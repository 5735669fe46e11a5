# `toolcell serve`, with each script in a pod of its own. Apply sandboxes.yaml first, set the image
# to your build of the Dockerfile, and add the tokens:
#   kubectl -n toolcell create secret generic toolcell \
#     --from-literal=TOOLCELL_TOKEN=... --from-literal=TOOLCELL_APPROVAL_TOKEN=...
apiVersion: v1
kind: Namespace
metadata:
  name: toolcell
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: toolcell
  namespace: toolcell
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: toolcell
  namespace: toolcell-sandboxes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: toolcell
subjects:
  - kind: ServiceAccount
    name: toolcell
    namespace: toolcell
---
apiVersion: v1
kind: Service
metadata:
  name: toolcell
  namespace: toolcell
spec:
  selector:
    app.kubernetes.io/name: toolcell
  ports:
    - port: 8722
---
# One replica, since sessions and the journal are each host's own.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: toolcell
  namespace: toolcell
spec:
  serviceName: toolcell
  selector:
    matchLabels:
      app.kubernetes.io/name: toolcell
  template:
    metadata:
      labels:
        app.kubernetes.io/name: toolcell
    spec:
      serviceAccountName: toolcell
      # Their variables would start with TOOLCELL_.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: toolcell
          image: toolcell:0.2.0
          command: [toolcell, serve]
          args:
            - --listen=0.0.0.0:8722
            - --host-name=toolcell,toolcell.toolcell,toolcell.toolcell.svc,toolcell.toolcell.svc.cluster.local
            - --backend=kubernetes
            - --namespace=toolcell-sandboxes
            - --image=python:3.14-slim
          env:
            - { name: TOOLCELL_HOME, value: /data/home }
            - { name: TOOLCELL_CACHE, value: /data/cache }
          envFrom:
            - secretRef:
                name: toolcell
          readinessProbe:
            httpGet: { path: /health, port: 8722 }
            periodSeconds: 2
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - { name: scratch, emptyDir: {} }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 5Gi
