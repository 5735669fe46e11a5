name: email-scheduler
team: email
image: example/email-scheduler:2.2.0
replicas: 1
http:
  port: 8080
  timeout: 5
  retries: 2
resources:
  cpu: 100m
  memory: 1024Mi
health:
  path: /healthz
  interval: 10
depends_on: [orders-events, auth-reports]
