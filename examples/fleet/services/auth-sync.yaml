name: auth-sync
team: auth
image: example/auth-sync:4.1.3
replicas: 5
http:
  port: 8080
  timeout: 10
  retries: 1
resources:
  cpu: 1000m
  memory: 1024Mi
health:
  path: /healthz
  interval: 10
depends_on: [billing-cache, cart-events]
