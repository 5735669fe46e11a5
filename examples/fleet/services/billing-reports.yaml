name: billing-reports
team: billing
image: example/billing-reports:3.15.2
replicas: 1
http:
  port: 8080
  timeout: 60
  retries: 4
resources:
  cpu: 500m
  memory: 256Mi
health:
  path: /healthz
  interval: 30
depends_on: [orders-api, auth-export]
