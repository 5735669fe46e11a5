name: auth-events
team: auth
image: example/auth-events:3.13.2
replicas: 2
http:
  port: 9000
  timeout: 15
  retries: 2
resources:
  cpu: 250m
  memory: 128Mi
health:
  path: /healthz
  interval: 30
depends_on: [orders-gateway, search-events]
