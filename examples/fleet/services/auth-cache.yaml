name: auth-cache
team: auth
image: example/auth-cache:1.18.1
replicas: 4
http:
  port: 9000
  timeout: 120
  retries: 4
resources:
  cpu: 100m
  memory: 1024Mi
health:
  path: /healthz
  interval: 5
depends_on: [cart-worker, auth-reports]
