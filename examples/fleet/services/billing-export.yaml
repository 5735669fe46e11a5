name: billing-export
team: billing
image: example/billing-export:1.6.7
replicas: 3
http:
  port: 8080
  timeout: 30
  retries: 2
resources:
  cpu: 100m
  memory: 128Mi
health:
  path: /healthz
  interval: 5
depends_on: [orders-export, cart-api]
