name: shipping-api
team: shipping
image: example/shipping-api:2.1.5
replicas: 6
http:
  port: 8080
  timeout: 60
  retries: 0
resources:
  cpu: 250m
  memory: 512Mi
health:
  path: /healthz
  interval: 5
depends_on: [orders-reports, shipping-gateway]
