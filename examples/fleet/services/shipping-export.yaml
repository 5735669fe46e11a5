name: shipping-export
team: shipping
image: example/shipping-export:4.9.4
replicas: 7
http:
  port: 8080
  timeout: 30
  retries: 2
resources:
  cpu: 500m
  memory: 1024Mi
health:
  path: /healthz
  interval: 10
depends_on: [auth-events, shipping-worker]
