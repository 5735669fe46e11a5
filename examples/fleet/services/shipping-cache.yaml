name: shipping-cache
team: shipping
image: example/shipping-cache:1.10.6
replicas: 6
http:
  port: 8080
  timeout: 30
  retries: 4
resources:
  cpu: 500m
  memory: 128Mi
health:
  path: /healthz
  interval: 5
depends_on: [auth-gateway, media-export]
