# Replicas of `toolcell serve` that share one PostgreSQL database, and run scripts on wasi inside
# their own pods. Set the image to your build of the Dockerfile, apply this, and add the secret:
#   kubectl -n toolcell-nodes create secret generic toolcell \
#     --from-literal=TOOLCELL_DATABASE=postgres://... \
#     --from-literal=TOOLCELL_TOKEN=... --from-literal=TOOLCELL_APPROVAL_TOKEN=...
apiVersion: v1
kind: Namespace
metadata:
  name: toolcell-nodes
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: Service
metadata:
  name: toolcell
  namespace: toolcell-nodes
spec:
  selector:
    app.kubernetes.io/name: toolcell
  ports:
    - port: 8722
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: toolcell
  namespace: toolcell-nodes
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: toolcell
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: toolcell
  namespace: toolcell-nodes
spec:
  replicas: 3
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels:
      app.kubernetes.io/name: toolcell
  template:
    metadata:
      labels:
        app.kubernetes.io/name: toolcell
    spec:
      automountServiceAccountToken: false
      # Their variables would start with TOOLCELL_.
      enableServiceLinks: false
      # This covers the pause before the signal, --drain-timeout, and handing back what is left.
      terminationGracePeriodSeconds: 75
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: toolcell
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        # The image has the guests compiled, but its root is read-only and the cache must not be.
        - name: cache
          image: toolcell:0.2.0
          command: [cp, -R, /data/cache, /copy]
          resources:
            requests: { cpu: 100m, memory: 64Mi }
            limits: { memory: 256Mi }
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: data, mountPath: /copy }
      containers:
        - name: toolcell
          image: toolcell:0.2.0
          command: [toolcell, serve]
          args:
            - --listen=0.0.0.0:8722
            - --host-name=toolcell,toolcell.toolcell-nodes,toolcell.toolcell-nodes.svc,toolcell.toolcell-nodes.svc.cluster.local
            - --drain-timeout=60s
            # The container's memory limit must hold this many scripts of this size, and the server.
            - --jobs=8
            - --memory=512MiB
            - --config=/etc/toolcell/config.toml
          env:
            - { name: TOOLCELL_HOME, value: /data/home }
            - { name: TOOLCELL_CACHE, value: /data/cache }
          envFrom:
            - secretRef:
                name: toolcell
          ports:
            - containerPort: 8722
          startupProbe:
            tcpSocket: { port: 8722 }
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: { path: /health, port: 8722 }
            periodSeconds: 2
            timeoutSeconds: 5
          # /health fails while a node drains or lacks its database, which is no reason to kill it.
          livenessProbe:
            tcpSocket: { port: 8722 }
            periodSeconds: 10
            failureThreshold: 6
          lifecycle:
            # The Service stops sending requests here before the server stops taking them.
            preStop:
              exec: { command: [sleep, "3"] }
          resources:
            requests: { cpu: 250m, memory: 1Gi }
            limits: { memory: 5Gi }
          securityContext: *confined
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: scratch, mountPath: /tmp }
            - { name: config, mountPath: /etc/toolcell, readOnly: true }
      volumes:
        - { name: data, emptyDir: {} }
        - { name: scratch, emptyDir: {} }
        - { name: config, configMap: { name: toolcell } }
---
# Put your tools and rules here, and restart the Deployment after a change.
apiVersion: v1
kind: ConfigMap
metadata:
  name: toolcell
  namespace: toolcell-nodes
data:
  config.toml: |
    version = 1
