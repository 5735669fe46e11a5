name: orders-cache
team: orders
image: example/orders-cache:1.8.3
replicas: 7
http:
  port: 8443
  timeout: 120
  retries: 1
resources:
  cpu: 1000m
  memory: 128Mi
health:
  path: /healthz
  interval: 30
depends_on: [email-export, shipping-events]
