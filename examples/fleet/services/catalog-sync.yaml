name: catalog-sync
team: catalog
image: example/catalog-sync:4.16.2
replicas: 5
http:
  port: 8443
  timeout: 30
  retries: 0
resources:
  cpu: 500m
  memory: 128Mi
health:
  path: /healthz
  interval: 5
depends_on: [auth-events, shipping-gateway]
