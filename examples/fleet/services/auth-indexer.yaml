name: auth-indexer
team: auth
image: example/auth-indexer:3.14.4
replicas: 2
http:
  port: 8080
  timeout: 0.5
  retries: 4
resources:
  cpu: 1000m
  memory: 256Mi
health:
  path: /healthz
  interval: 10
depends_on: [cart-api, media-export]
