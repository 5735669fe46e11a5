name: auth-gateway
team: auth
image: example/auth-gateway:4.18.7
replicas: 6
http:
  port: 8443
  timeout: 60
  retries: 1
resources:
  cpu: 250m
  memory: 256Mi
health:
  path: /healthz
  interval: 5
depends_on: [orders-gateway, catalog-worker]
