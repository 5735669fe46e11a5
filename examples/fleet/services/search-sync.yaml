name: search-sync
team: search
image: example/search-sync:1.15.3
replicas: 8
http:
  port: 8443
  timeout: 10
  retries: 0
resources:
  cpu: 500m
  memory: 256Mi
health:
  path: /healthz
  interval: 5
depends_on: [auth-reports, cart-gateway]
